"""Trains the crowd demo's policy, and saves it as assets/seeker.onnx.

It needs `pip install jax onnx`.

An agent has to reach a spot that it can't see. All it is told is how near that is, and whether its
last move made it warmer or colder. One reading gives no direction, so it must remember its moves.
It plays whole episodes, and learns from the move that it would have made if it could see.
"""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Weights = dict[str, Any]

SENSES, UNITS = 4, 32
# The demo's rules. The field is 2 wide.
SPEED, JITTER = 0.03, 0.1
AGENTS, FRAMES, ROUNDS = 128, 100, 4000


def decide(weights: Weights, senses: Any, memory: Any, noise: Any) -> tuple[Any, Any]:
    """A GRU as ONNX defines it with `linear_before_reset`, and then a move."""
    fed = jnp.split(senses @ weights["input"].T + weights["bias"], 3, axis=-1)
    held = jnp.split(memory @ weights["hidden"].T, 3, axis=-1)
    update, reset = jax.nn.sigmoid(fed[0] + held[0]), jax.nn.sigmoid(fed[1] + held[1])
    memory = update * memory + (1 - update) * jnp.tanh(fed[2] + reset * held[2])
    return jnp.tanh(memory @ weights["head"] + JITTER * noise), memory


def distance(a: Any, b: Any) -> Any:
    return jnp.sqrt(jnp.sum((a - b) ** 2, axis=-1, keepdims=True) + 1e-8)


def loss(weights: Weights, key: Any) -> Any:
    """How far the moves are from the best, over an episode in which each spot jumps once."""
    keys = jax.random.split(key, 4)
    start, first, second = jax.random.uniform(keys[0], (3, AGENTS, 2), minval=-0.6, maxval=0.6)
    moves_at = jax.random.randint(keys[1], (AGENTS, 1), 20, 70)

    def frame(state: Any, given: Any) -> tuple[Any, Any]:
        (place, move, memory), (number, noise) = state, given
        spot = jnp.where(number < moves_at, first, second)
        before, place = distance(place, spot), place + SPEED * move
        now = distance(place, spot)
        senses = jnp.concatenate([(before - now) / SPEED, 0.1 / (0.1 + now), move], axis=-1)
        move, memory = decide(weights, senses, memory, noise)
        best = (spot - place) / jnp.maximum(now, 2 * SPEED)
        return (place, jax.lax.stop_gradient(move), memory), jnp.mean(distance(move, best))

    state = (start, jnp.zeros((AGENTS, 2)), jnp.zeros((AGENTS, UNITS)))
    noise = jax.random.normal(keys[2], (FRAMES, AGENTS, 2))
    return jnp.mean(jax.lax.scan(frame, state, (jnp.arange(FRAMES), noise))[1])


def improve(state: Any, number: Any) -> tuple[Any, Any]:
    """One step of Adam, on a gradient of bounded length."""
    weights, mean, square = state
    value, slopes = jax.value_and_grad(loss)(weights, jax.random.key(number))
    length = jnp.sqrt(sum(jnp.sum(slope**2) for slope in slopes.values()))
    slopes = {name: slope / jnp.maximum(length, 1) for name, slope in slopes.items()}
    mean = {name: 0.9 * mean[name] + 0.1 * slopes[name] for name in slopes}
    square = {name: 0.99 * square[name] + 0.01 * slopes[name] ** 2 for name in slopes}
    rate = 0.01 * (1 - number / ROUNDS)
    weights = {
        name: weight - rate * mean[name] / (jnp.sqrt(square[name]) + 1e-8)
        for name, weight in weights.items()
    }
    return (weights, mean, square), value


def train() -> Weights:
    random = np.random.default_rng(0)
    shapes = {
        "input": (3 * UNITS, SENSES),
        "hidden": (3 * UNITS, UNITS),
        "bias": (3 * UNITS,),
        "head": (UNITS, 2),
    }
    weights = {name: jnp.asarray(random.normal(0, 0.2, shape)) for name, shape in shapes.items()}
    zeros = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    state, step = (weights, zeros, zeros), jax.jit(improve)
    for number in range(ROUNDS):
        state, value = step(state, number)
        if number % 250 == 0:
            print(f"round {number}: loss {value:.3f}", flush=True)
    return state[0]


def export(weights: Weights) -> onnx.ModelProto:
    constants = {
        "input_weights": np.asarray(weights["input"])[None],
        "hidden_weights": np.asarray(weights["hidden"])[None],
        "biases": np.pad(weights["bias"], (0, 3 * UNITS))[None],
        "head": np.asarray(weights["head"]),
        "first_axis": np.array([0]),
    }
    gru = ["sequence", "input_weights", "hidden_weights", "biases", "", "memory"]
    nodes = [
        helper.make_node("Unsqueeze", ["senses", "first_axis"], ["sequence"]),
        helper.make_node("GRU", gru, ["", "next_memory"], hidden_size=UNITS, linear_before_reset=1),
        helper.make_node("Squeeze", ["next_memory", "first_axis"], ["thought"]),
        helper.make_node("MatMul", ["thought", "head"], ["aim"]),
        helper.make_node("RandomNormalLike", ["aim"], ["jitter"], scale=JITTER),
        helper.make_node("Add", ["aim", "jitter"], ["shaken"]),
        helper.make_node("Tanh", ["shaken"], ["move"]),
    ]

    def port(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        nodes,
        "seeker",
        [port("senses", "batch", SENSES), port("memory", 1, "batch", UNITS)],
        [port("move", "batch", 2), port("next_memory", 1, "batch", UNITS)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    model = export(train())
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).parent / "seeker.onnx")
