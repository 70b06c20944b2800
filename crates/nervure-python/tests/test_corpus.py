"""Real models: the command's bits, and ONNX Runtime's descriptions."""

import json
import os
import pickle
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest
from models import CORPUS, ROOT, Array, assert_same, needs_corpus

import nervure

COMMAND = os.environ.get("NERVURE", str(ROOT / "target/debug/nervure"))
CASES = sorted(path.parent for path in CORPUS.glob("*/*/case.json"))

pytestmark = needs_corpus


def cases(*groups: str) -> pytest.MarkDecorator:
    chosen = [case for case in CASES if not groups or case.parent.name in groups]
    return pytest.mark.parametrize("case", chosen, ids=lambda it: f"{it.parent.name}/{it.name}")


def model_file(case: Path) -> Path:
    return next(path for path in case.glob("model.*") if path.suffix != ".data")


def inputs_of(case: Path) -> dict[str, Array]:
    return dict(np.load(case / "inputs.npz")) if (case / "inputs.npz").exists() else {}


def test_the_corpus_has_cases() -> None:
    assert CASES


@cases()
def test_python_gives_the_bits_of_the_command(case: Path, tmp_path: Path) -> None:
    inputs, written = inputs_of(case), tmp_path / "outputs.npz"
    np.savez(tmp_path / "inputs.npz", allow_pickle=False, **inputs)
    arguments = ["--inputs", tmp_path / "inputs.npz", "--output", written, "--seed", "5"]
    line = [COMMAND, "run", str(model_file(case)), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True)
    if done.returncode != 0:
        # What the command refuses, Python must refuse in the same words.
        with pytest.raises(nervure.Error) as caught:
            nervure.Model.load(model_file(case)).session().run(inputs)
        assert done.stderr.decode().endswith(f"error: {caught.value}\n")
        return
    outputs = nervure.Model.load(model_file(case)).session(seed=5).run(inputs).to_dict()
    expected = np.load(written)
    assert list(outputs) == list(expected)
    for name, array in outputs.items():
        assert_same(array.astype(str) if array.dtype == object else array, expected[name])


@cases("policies", "exports", "pitfalls", "models")
def test_the_model_is_described_as_onnx_runtime_does(case: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    ours = nervure.InferenceSession(model_file(case))
    theirs = onnxruntime.InferenceSession(model_file(case), options)

    def described(ports: Any) -> list[tuple[object, ...]]:
        return [(port.name, port.type, port.shape) for port in ports]

    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert sorted(described(ours.get_overridable_initializers())) == sorted(
        described(theirs.get_overridable_initializers())
    )
    for mine, other in zip(ours.get_outputs(), theirs.get_outputs(), strict=True):
        assert (mine.name, mine.type) == (other.name, other.type)
        # Each engine infers what it can of the sizes that the file leaves open.
        if other.shape:
            pairs = zip(mine.shape, other.shape, strict=True)
            assert all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    for name, value in vars(ours.get_modelmeta()).items():
        expected = getattr(theirs.get_modelmeta(), name)
        assert value == (0 if expected == 2**63 - 1 else expected), name


def test_a_classifier_gives_a_map_for_each_row() -> None:
    case = CORPUS / "models/sklearn-random-forest"
    feed = inputs_of(case)
    labels, maps = nervure.InferenceSession(model_file(case)).run(None, feed)
    their_labels, their_maps = onnxruntime.InferenceSession(model_file(case)).run(None, feed)
    assert labels.tolist() == their_labels.tolist()
    assert maps == [pytest.approx(row, abs=1e-5) for row in their_maps]


@cases("policies")
def test_a_crowd_gives_each_agent_the_bits_that_it_gets_alone(case: Path) -> None:
    model, inputs = nervure.Model.load(model_file(case)), inputs_of(case)
    pairs = json.loads((case / "case.json").read_text()).get("state", [])
    state = {pair["output"]: pair["input"] for pair in pairs}
    rows = {name: array for name, array in inputs.items() if name not in state.values()}
    ids = [9, 2, 2**40]
    rows = {name: np.resize(array, (len(ids), *array.shape[1:])) for name, array in rows.items()}
    crowd = model.crowd(state=state, seed=3)
    steps = [crowd.run(rows, ids=ids) for _ in range(2)]
    for row, id in enumerate(ids):
        session = model.session(state=state, seed=3)
        session.streams = [nervure.Stream(id)]
        for together in steps:
            alone = session.run({name: array[row : row + 1] for name, array in rows.items()})
            for name, array in together.items():
                assert_same(array[row].ravel(), alone[name].ravel())


@pytest.mark.parametrize("name", ["tflite/microwakeword-vad", "policies/ros2-policy-external-data"])
def test_variables_and_external_data_are_pickled(name: str) -> None:
    session = nervure.Model.load(model_file(CORPUS / name)).session()
    inputs = inputs_of(CORPUS / name)
    session.run(inputs)
    copy = pickle.loads(pickle.dumps(session))
    assert copy.run(inputs) == session.run(inputs)
    for ours, theirs in zip(session.model.variables, copy.model.variables, strict=True):
        assert_same(copy.state(theirs), session.state(ours))


def test_a_session_with_no_state_refuses_variables() -> None:
    with pytest.raises(nervure.UnsupportedError, match="variables"):
        nervure.InferenceSession(CORPUS / "tflite/microwakeword-vad/model.tflite")
