"""Trains the example cart-pole policy by evolution strategies, and saves it in `assets/`.

An observation is the cart's position (m) and velocity (m/s), then the pole's angle from upright
(rad) and angular velocity (rad/s). Positive is to the right. Action 0 pushes the cart left, and
action 1 pushes it right.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

Floats = npt.NDArray[np.float64]

# The physics: a uniform rod, hinged on a cart, with no friction.
GRAVITY = 9.8  # m/s²
CART_MASS = 1.0  # kg
POLE_MASS = 0.1  # kg
POLE_HALF_LENGTH = 0.5  # m
PUSH_FORCE = 10.0  # N
TIME_STEP = 0.02  # s, by explicit Euler

# An episode ends when the cart or the pole passes its limit.
POSITION_LIMIT = 2.4  # m
ANGLE_LIMIT = np.radians(12)
# It starts anywhere within this much of upright, centred and at rest.
START_SPREAD = np.array([0.5, 0.5, 0.1, 0.5])

# Each layer's inputs and outputs.
LAYER_SIZES = list(pairwise([4, 16, 16, 2]))
PARAMETER_COUNT = sum((inputs + 1) * outputs for inputs, outputs in LAYER_SIZES)

SEED = 0
GENERATIONS = 100
MIRRORED_PAIRS = 32
MUTATION_SCALE = 0.1
LEARNING_RATE = 0.1
TRAINING_EPISODES, TRAINING_STEPS = 8, 400
EVALUATION_EPISODES, EVALUATION_STEPS = 1000, 3000

ASSETS = Path(__file__).resolve().parent
FALLING_RIGHT = np.array([[0.0, 0.0, 0.1, 0.5]], dtype=np.float32)


def advance(states: Floats, forces: Floats) -> Floats:
    """Moves states of shape [..., 4] on by one time step."""
    _, velocity, angle, angular_velocity = np.moveaxis(states, -1, 0)
    sin, cos = np.sin(angle), np.cos(angle)
    total_mass = CART_MASS + POLE_MASS
    pole_moment = POLE_MASS * POLE_HALF_LENGTH

    drive = (forces + pole_moment * angular_velocity**2 * sin) / total_mass
    effective_length = POLE_HALF_LENGTH * 4 / 3 - pole_moment * cos**2 / total_mass
    angular_acceleration = (GRAVITY * sin - drive * cos) / effective_length
    acceleration = drive - pole_moment * angular_acceleration * cos / total_mass

    rates: Floats = np.stack([velocity, acceleration, angular_velocity, angular_acceleration], -1)
    return states + TIME_STEP * rates


def unpack_layers(policies: Floats) -> list[tuple[Floats, Floats]]:
    """Splits parameters of shape [..., PARAMETER_COUNT] into each layer's weights and bias."""
    layers = []
    for inputs, outputs in LAYER_SIZES:
        layer, policies = np.split(policies, [(inputs + 1) * outputs], axis=-1)
        rows = layer.reshape(*layer.shape[:-1], inputs + 1, outputs)
        layers.append((rows[..., :-1, :], rows[..., -1:, :]))
    return layers


def play(policies: Floats, starts: Floats, steps: int) -> tuple[Floats, Floats]:
    """Plays each policy from each start, and returns the steps survived and the rewards."""
    *hidden_layers, (last_weights, last_bias) = unpack_layers(policies)
    states = np.tile(starts, (len(policies), 1, 1))
    survived = np.zeros(states.shape[:-1])
    rewards = np.zeros_like(survived)
    alive = np.ones_like(survived, dtype=bool)
    for _ in range(steps):
        activations = states
        for weights, bias in hidden_layers:
            activations = np.tanh(activations @ weights + bias)
        actions = np.argmax(activations @ last_weights + last_bias, axis=-1)
        forces = np.where(actions == 1, PUSH_FORCE, -PUSH_FORCE)
        states = np.where(alive[..., None], advance(states, forces), states)

        offset = np.abs(states[..., 0]) / POSITION_LIMIT
        tilt = np.abs(states[..., 2]) / ANGLE_LIMIT
        alive &= (offset < 1) & (tilt < 1)
        survived += alive
        # Survival alone would let the cart drift, and leave the track after training's horizon.
        rewards += alive * (1 - (offset + tilt) / 2)
    return survived, rewards


def random_starts(rng: np.random.Generator, episodes: int) -> Floats:
    return rng.uniform(-START_SPREAD, START_SPREAD, (episodes, len(START_SPREAD)))


def train(rng: np.random.Generator) -> Floats:
    """Moves one policy, generation by generation, toward its better mutations."""
    policy = MUTATION_SCALE * rng.standard_normal(PARAMETER_COUNT)
    for _ in range(GENERATIONS):
        noise = rng.standard_normal((MIRRORED_PAIRS, PARAMETER_COUNT))
        mutations = np.concatenate([noise, -noise])
        starts = random_starts(rng, TRAINING_EPISODES)
        _, rewards = play(policy + MUTATION_SCALE * mutations, starts, TRAINING_STEPS)
        # Ranks keep the step's size apart from the reward's scale.
        ranks = rewards.mean(axis=1).argsort().argsort()
        advantages = ranks / ranks.max() - 0.5
        policy += LEARNING_RATE / MUTATION_SCALE * (advantages @ mutations) / len(mutations)
    return policy


def to_onnx(policy: Floats) -> onnx.ModelProto:
    nodes, constants = [], []
    value = "observation"
    for number, (weights, bias) in enumerate(unpack_layers(policy), start=1):
        layer = f"layer{number}"
        constants += [
            numpy_helper.from_array(weights.astype(np.float32), f"{layer}.weights"),
            numpy_helper.from_array(bias[0].astype(np.float32), f"{layer}.bias"),
        ]
        operands = [value, f"{layer}.weights", f"{layer}.bias"]
        value = f"{layer}.sum"
        nodes.append(helper.make_node("Gemm", operands, [value], layer))
        if number < len(LAYER_SIZES):
            hidden = f"hidden{number}"
            nodes.append(helper.make_node("Tanh", [value], [hidden], f"tanh{number}"))
            value = hidden
    nodes += [
        helper.make_node("Softmax", [value], ["probabilities"], "softmax", axis=1),
        helper.make_node("ArgMax", [value], ["action"], "argmax", axis=1, keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["batch", 4])]
    outputs = [
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 2]),
        helper.make_tensor_value_info("action", TensorProto.INT64, ["batch"]),
    ]
    graph = helper.make_graph(nodes, "cartpole", inputs, outputs, constants)
    # The oldest file version that has this opset, so that older tools open it too.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    rng = np.random.default_rng(SEED)
    policy = train(rng)
    survived, _ = play(policy[None], random_starts(rng, EVALUATION_EPISODES), EVALUATION_STEPS)
    print(
        f"Balanced {np.sum(survived == EVALUATION_STEPS)} of {EVALUATION_EPISODES} fresh episodes "
        f"for all {EVALUATION_STEPS} steps; the mean is {survived.mean():.1f} steps."
    )
    ASSETS.mkdir(exist_ok=True)
    onnx.save(to_onnx(policy), ASSETS / "cartpole.onnx")
    np.save(ASSETS / "cartpole-observation.npy", FALLING_RIGHT)


if __name__ == "__main__":
    main()
