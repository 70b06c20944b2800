"""Trains policies with Stable-Baselines3, exports them, and checks their actions in Nervure.

It needs `pip install stable-baselines3 onnx onnxscript`.

An exported policy lacks two things that `predict` and `VecNormalize` do around it: normalising the
observation, and clipping a continuous action. The script adds both to the file, so that a game
needs nothing else.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import nervure

TOLERANCE = 1e-5
ENVIRONMENTS = 8


class Deterministic(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Any) -> Any:
        return self.policy.get_distribution(observation).mode()


def export(trainer: Any, normaliser: Any, path: Path) -> None:
    # A distribution's checks of its arguments branch on data, which can't be exported.
    torch.distributions.Distribution.set_default_validate_args(False)
    example = torch.zeros(2, *trainer.observation_space.shape)
    torch.onnx.export(
        Deterministic(trainer.policy).eval(),
        (example,),
        path,
        input_names=["observation"],
        output_names=["action"],
        dynamic_shapes=[{0: "batch"}],
        external_data=False,
        verbose=False,
    )

    g = nervure.Graph.read(path)
    raw, moments, bound = g.tensor("observation"), normaliser.obs_rms, normaliser.clip_obs
    normalised = (raw - moments.mean) / np.sqrt(moments.var + normaliser.epsilon)
    g.replace(raw, g.clip(normalised, -bound, bound))
    if isinstance(space := trainer.action_space, gymnasium.spaces.Box):
        g.replace("action", g.clip(g.tensor("action"), space.low, space.high))
    g.save(path)


def train_and_compare(name: str, steps: int, path: Path) -> bool:
    environments = VecNormalize(make_vec_env(name, ENVIRONMENTS, seed=0))
    trainer = PPO("MlpPolicy", environments, n_steps=256, seed=0, device="cpu").learn(steps)
    environments.training = False
    export(trainer, environments, path)

    # Nervure plays, and the trainer says what it would have done.
    crowd, plain = nervure.Model.load(path).crowd(), environments.venv
    observations, are_done = plain.reset(), np.zeros(ENVIRONMENTS, bool)
    ours, theirs = [], []
    for _ in range(1000):
        ours.append(crowd.run(observations, reset=are_done)["action"])
        normalised = environments.normalize_obs(observations)
        theirs.append(trainer.predict(normalised, deterministic=True)[0])
        observations, _, are_done, _ = plain.step(ours[-1])
    difference = np.abs(np.array(ours) - np.array(theirs)).max()
    print(
        f"{name}: {len(ours) * ENVIRONMENTS} actions from {np.min(ours):.3g} to "
        f"{np.max(ours):.3g} differ by at most {difference:.2g}"
    )
    return bool(np.shape(ours) == np.shape(theirs) and difference <= TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="*", default=["CartPole-v1", "Pendulum-v1"])
    parser.add_argument("--steps", type=int, default=20_000, help="how long to train each")
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.environments:
            if not train_and_compare(name, arguments.steps, folder / f"{Path(name).name}.onnx"):
                sys.exit(f"error: the actions differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
