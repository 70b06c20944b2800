"""Probing, comparing, profiling and drawing."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from models import CARTPOLE, LEANING_RIGHT, MEMORY, Array, assert_same, heavy, noise, wanderer

import nervure
from nervure import Graph, Model


def layers() -> dict[str, Array]:
    """The first four tensors of the example policy, as a trainer would compute them."""
    x, found = LEANING_RIGHT.astype(np.float64), {}
    for operator in Graph.read(CARTPOLE).operators[:4]:
        constants = [tensor.value() for tensor in operator.inputs[1:] if tensor]
        x = x @ constants[0] + constants[1] if constants else np.tanh(x)
        (result,) = operator.outputs
        assert result is not None
        found[str(result.name)] = x
    return found


def test_probing_gives_inner_tensors() -> None:
    expected = layers()
    found = nervure.probe(CARTPOLE, LEANING_RIGHT)
    assert list(found)[:4] == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-6)
    first = next(iter(expected))
    assert list(nervure.probe(CARTPOLE, LEANING_RIGHT, [first])) == [first, *list(found)[-2:]]
    model, inputs = wanderer().compile(), [noise(2, 3), noise(2, 5)]
    assert_same(
        nervure.probe(model, inputs, seed=3)["action"], model.session(seed=3).run(inputs)[0]
    )


def test_comparing_with_arrays_finds_where_they_part(tmp_path: Path) -> None:
    arrays = layers()
    names = list(arrays)
    np.savez(tmp_path / "layers.npz", allow_pickle=False, **arrays)
    nervure.compare(CARTPOLE, tmp_path / "layers.npz", LEANING_RIGHT, tolerance=1e-5).check()

    arrays |= {name: arrays[name] + 0.1 for name in names[2:]} | {"actions": np.zeros(1)}
    comparison = nervure.compare(CARTPOLE, arrays, LEANING_RIGHT, tolerance=1e-5)
    assert [row.name for row in comparison.tensors.values() if row.error_jumps] == [names[2]]
    assert comparison.tensors[names[2]].largest_error == pytest.approx(0.1, abs=1e-5)
    assert comparison.skipped["actions"][0] == "action"
    assert "the error jumps" in str(comparison)
    with pytest.raises(AssertionError, match=f"^tensor `{names[2]}`, from Gemm"):
        comparison.check()


def test_two_sets_of_options_are_compared(tmp_path: Path) -> None:
    path, x = tmp_path / "model.onnx", noise(2, 128)
    g = Graph()
    g.output("y", g.input("x", np.float32, [2, 128]) @ noise(128, 128))
    assert g.save(path, external_data=True).data_file
    narrow = Model.load(path, int8_weights=True)
    error = np.abs(narrow.session().run(x)["y"] - g.compile().session().run(x)["y"]).max()
    assert nervure.compare(narrow, path, x).tensors["y"].largest_error == pytest.approx(error)
    assert error > 0 == nervure.compare(g, path, x).tensors["y"].largest_error


def test_a_profile_and_a_trace_have_each_step() -> None:
    model, x = heavy(), noise(1, 512)
    profile = nervure.profile(model, x, runs=2)
    assert (profile.kinds[0]["kind"], profile.kinds[0]["steps"]) == ("MatMul", 8)
    assert "GFLOP/s" in str(profile)
    assert " [1, 512] " in str(profile)
    events = json.loads(nervure.trace(model, x, runs=3))["traceEvents"]
    assert sum(event.get("cat") == "MatMul" for event in events) == 3 * 8

    session = wanderer().compile().session(state=MEMORY)
    assert nervure.profile(session, noise(1, 3)).steps
    assert (session.step, session.state("memory")) == (0, None)


def test_a_profile_has_the_sizes_of_its_run() -> None:
    g = Graph()
    g.output("y", g.input("x", np.float32, ["batch", "length", 16]) @ noise(16, 32))
    model = g.compile()
    for length in (5, 9):
        (step,) = nervure.profile(model, noise(1, length, 16)).steps
        assert step["shape"][-2:] == [length, 32]


def test_a_model_is_drawn() -> None:
    g = Graph.read(CARTPOLE)
    picture = nervure.draw(g)
    assert picture == nervure.draw(CARTPOLE) == nervure.draw(Model.load(CARTPOLE))
    assert "Softmax" in "".join(ElementTree.fromstring(picture).itertext())
    assert "Softmax" not in nervure.draw(g, g.operators[:2])
    assert nervure.draw(g, format="dot").startswith("digraph")
    with pytest.raises(nervure.InputError, match="isn't in this graph"):
        nervure.draw(g, wanderer().operators)
