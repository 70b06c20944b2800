"""Copies models into the Godot test project, with the answers that it must give.

Usage: prepare.py PROJECT, with the command in NERVURE and the corpus in NERVURE_CORPUS.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

ASSETS = Path(__file__).resolve().parents[2] / "assets"
CORPUS = Path(os.environ["NERVURE_CORPUS"])
GODOT_POLICIES = ["godot-ball-chase", "godot-robot-fps", "godot-score-the-goal"]
STEPS, AGENTS = 4, 5
RANDOM = np.random.default_rng(0)


def noise(rows: int = AGENTS, /, **shapes: tuple[int, ...]) -> Arrays:
    """Inputs for each step and each row."""
    return {
        name: RANDOM.uniform(-1, 1, (STEPS, rows, *shape)).astype(np.float32)
        for name, shape in shapes.items()
    }


def case(model: Path, inputs: Arrays, states: dict[str, str] | None = None) -> dict[str, Any]:
    """Has the command run some steps in turn. Its outputs are kept as bytes, in hexadecimal."""
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(given, allow_pickle=False, **inputs)
        command = [os.environ["NERVURE"], "run", str(model), "--stream"]
        command += ["--inputs", str(given), "--output", str(taken)]
        for output, fed in (states or {}).items():
            command += ["--feed-back", output, fed]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        outputs = dict(np.load(taken))
    # Godot has no packed array of `i8`.
    outputs = {k: v.astype(np.int32) if v.dtype == np.int8 else v for k, v in outputs.items()}
    steps = [
        {
            "inputs": {k: v[step].astype(np.float32).tobytes().hex() for k, v in inputs.items()},
            "outputs": {k: v[step].tobytes().hex() for k, v in outputs.items()},
        }
        for step in range(STEPS)
    ]
    rows = next(iter(inputs.values())).shape[1]
    return {
        "path": f"res://models/{model.name}",
        "rows": rows,
        "states": states or {},
        "steps": steps,
    }


def original_answer(model: Path, obs: NDArray[Any]) -> dict[str, Any]:
    """What Godot RL Agents' wrapper gets from ONNX Runtime."""
    session = onnxruntime.InferenceSession(model)
    names = ["output", "state_outs"]
    results = session.run(names, {"obs": obs[None], "state_ins": np.ones(1, np.float32)})
    return {
        "path": f"res://models/{model.name}",
        "obs": obs.tolist(),
        "width": session.get_outputs()[0].shape[1],
        "outputs": {
            name: value.ravel().tolist() for name, value in zip(names, results, strict=True)
        },
    }


def main(project: Path) -> None:
    models = project / "models"
    (models / "weights").mkdir(parents=True)

    def copy(source: Path, name: str | None = None) -> Path:
        return Path(shutil.copyfile(source, models / (name or source.name)))

    def from_corpus(folder: str, suffix: str = "onnx") -> Path:
        return copy(CORPUS / folder / f"model.{suffix}", f"{Path(folder).name}.{suffix}")

    cases, answers = [], []
    for name in GODOT_POLICIES:
        model = from_corpus(f"policies/{name}")
        width = np.load(CORPUS / "policies" / name / "inputs.npz")["obs"].shape[1]
        inputs = noise(obs=(width,), state_ins=())
        cases.append(case(model, inputs))
        is_random = any("Random" in node.op_type for node in onnx.load(model).graph.node)
        if not is_random:
            answers.append(original_answer(model, inputs["obs"][0, 0]))

    inputs = noise(obs_0=(105,), obs_1=(3,)) | {"action_masks": np.ones((STEPS, AGENTS, 5), "f4")}
    hallway = from_corpus("policies/mlagents-hallway")
    cases.append(case(hallway, inputs, {"recurrent_out": "recurrent_in"}))
    cases.append(case(copy(ASSETS / "seeker.onnx"), noise(senses=(4,)), {"next_memory": "memory"}))
    cases.append(case(from_corpus("tflite/hand-sign-classifier", "tflite"), noise(input_1=(42,))))
    audio = {"serving_default_input_audio:0": RANDOM.integers(-128, 128, (STEPS, 1, 3, 40), "i1")}
    cases.append(case(from_corpus("tflite/microwakeword-vad", "tflite"), audio))

    external = models / "external.onnx"
    cartpole = onnx.load(copy(ASSETS / "cartpole.onnx"))
    onnx.save(
        cartpole, external, save_as_external_data=True, location="weights/all.bin", size_threshold=0
    )
    assert (models / "weights/all.bin").stat().st_size > 0
    cases.append(case(external, noise(observation=(4,))))

    (project / "expected.json").write_text(json.dumps({"cases": cases, "answers": answers}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
