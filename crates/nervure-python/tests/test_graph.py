"""Building, editing and saving."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from models import CARTPOLE, LEANING_RIGHT, Array, assert_same, noise

import nervure
from nervure import Constant, Graph, Model, RemapTable


def run(g: Graph, *inputs: Any) -> nervure.Outputs:
    return g.compile().session().run(*inputs)


def test_a_built_model_computes_what_numpy_does_here_and_in_onnx_runtime(tmp_path: Path) -> None:
    g, w, given = Graph("layer"), noise(4, 6), noise(3, 4, seed=1)
    h = g.input("x", "float32", ["batch", 4]) @ w
    assert (h.dtype, h.shape) == (np.dtype("f4"), ("batch", 6))
    assert repr(h) == "<tensor: float32[batch, 6]>"
    n = given @ w
    left, right = g.op_with_outputs("Split", 2, h, axis=1, num_outputs=2)
    expected = {
        1 - (h * 2 + np.arange(6)) / 3: 1 - (n * 2 + np.arange(6)) / 3,
        np.ones(6) * -h: -n,
        g.op("LeakyRelu", h, alpha=0.1): np.maximum(n, 0.1 * n),
        g.sqrt(g.relu(h)) + g.exp(g.tanh(h)): np.sqrt(n.clip(0)) + np.exp(np.tanh(n)),
        g.sigmoid(h): 1 / (1 + np.exp(-n)),
        g.clip(h, max=0.5): n.clip(max=0.5),
        g.clip(h, -np.arange(6), np.arange(6)): n.clip(-np.arange(6), np.arange(6)),
        g.softmax(h): np.exp(n) / np.exp(n).sum(1, keepdims=True),
        g.argmax(h): n.argmax(1),
        g.concat([right, left], 1): np.roll(n, 3, 1),
        g.transpose(g.reshape(h, [0, 2, -1]), [0, 2, 1]): n.reshape(3, 2, 3).transpose(0, 2, 1),
        g.cast(g.gather(h, [5, 0], 1), np.int32): n[:, [5, 0]].astype(np.int32),
    }
    for number, tensor in enumerate(expected):
        g.output(f"y{number}", tensor)
    assert g.save(tmp_path / "layer.onnx").data_file is None
    onnx.checker.check_model(tmp_path / "layer.onnx", full_check=True)
    theirs = onnxruntime.InferenceSession(tmp_path / "layer.onnx").run(None, {"x": given})
    for ours, peer, value in zip(run(g, given).values(), theirs, expected.values(), strict=True):
        np.testing.assert_allclose(ours, value, atol=1e-5)
        np.testing.assert_allclose(ours, peer, atol=1e-5, strict=True)


def test_a_trained_policy_is_fitted_to_other_units() -> None:
    g = Graph.read(CARTPOLE)
    raw, units = g.tensor("observation"), g.constant("units", [1.0, 1.0, 0.5, 0.5])
    g.replace(raw, raw * units)
    g.rename("action", "push_right")
    g.remove_output("probabilities")
    before = g.compile()
    g.set_constant("units", -units.value().astype(np.float64))
    assert dict(before.session().run(LEANING_RIGHT)) == {"push_right": [1]}
    assert dict(run(g, LEANING_RIGHT)) == {"push_right": [0]}
    assert [reader.type for reader in raw.readers] == ["Mul"]


def test_operators_are_read_replaced_removed_and_cut_out() -> None:
    g = Graph.read(CARTPOLE.read_bytes())
    gemm, tanh, *_, argmax = g.operators
    assert (gemm.type, gemm.name, argmax.attributes["axis"]) == ("Gemm", "layer1", 1)
    w, b = (tensor.value() for tensor in gemm.inputs[1:] if tensor)
    assert gemm.outputs == tanh.inputs
    np.testing.assert_allclose(
        run(g.extract([gemm, tanh]), LEANING_RIGHT)[0], np.tanh(LEANING_RIGHT @ w + b), atol=1e-6
    )
    copy = g.copy()
    copy.replace_operator(argmax, "ArgMin", axis=1, keepdims=False)
    assert [run(it, LEANING_RIGHT)["action"] for it in (g, copy)] == [1, 0]
    g.remove(tanh)
    assert (str(g).count("Tanh"), str(copy).count("Tanh")) == (1, 2)
    with pytest.raises(nervure.InputError, match="removed"):
        _ = tanh.type


def test_models_are_chained_and_inlined() -> None:
    double = Graph()
    double.output("twice", 2 * double.input("once", np.float32, [1]))
    g = Graph()
    x, _ = g.input("x", np.float32, [1]), g.input("unused", np.float32, [1])
    g.remove_input("unused")
    g.output("y", g.inline(double, [x])[0] + 1)
    g.chain(double)
    assert [it.name for it in g.inputs + g.outputs] == ["x", "twice"]
    assert run(g, [5])[0].tolist() == [22]


def test_a_failed_step_is_named_and_changes_nothing() -> None:
    g = Graph()
    x = g.input("x", np.float32, [2, 3])
    with pytest.raises(nervure.Error, match=r"^MatMul"):
        x @ noise(4, 4)
    with pytest.raises(nervure.UnsupportedError, match=r"^there is no operator `Frob`$"):
        g.op("Frob", x)
    with pytest.raises(nervure.InputError, match="isn't in this graph"):
        x + Graph().input("other", np.float32, [3])
    with pytest.raises(nervure.InputError, match="a fixed size must be"):
        g.input("y", np.float32, [-1])
    with pytest.raises(nervure.InputError, match="needs a value"):
        g.constant("c", None)
    assert g.operators == []


def test_tables_come_from_dictionaries() -> None:
    table = RemapTable({2**64 - 1: 1, 42: 2}, default=-1)
    assert table.remap(np.array([42, 7, 2**64 - 1], np.uint64)).tolist() == [[2], [-1], [1]]
    assert (table.remap([1, 2**64 - 1]).tolist(), table.remap([]).shape) == ([[-1], [1]], (0, 1))
    assert (table[42], len(table), table.default) == (2, 2, -1)
    with pytest.raises(nervure.InputError, match="fit neither"):
        RemapTable({-1: 0, 2**63: 0})

    g = Graph()
    rows = g.remap(g.input("entities", np.int32, ["count", 2]), {-5: 1, 9: 2}, 1, default=7)
    g.output("rows", rows)
    entities = [[0, 9], [9, 42], [1, -5]]
    assert Model.load(g.to_bytes()).session().run(entities)[0].tolist() == [[2], [7], [1]]
    g.set_table(rows, table)
    assert run(g, entities)[0].tolist() == [[-1], [2], [-1]]


def test_makers_of_both_forms_are_called_only_when_needed(tmp_path: Path) -> None:
    calls: list[str] = []

    def make() -> Array:
        calls.append("make")
        return noise(64, 64).astype(np.float64)

    def fill(bias: Array) -> None:
        calls.append("fill")
        bias += 0.5

    g = Graph()
    g.constant("unused", Constant.deferred(np.float32, [1], lambda: 1 / 0))
    weights = g.constant("w", Constant.deferred(np.float32, [64, 64], make))
    shifted = weights + Constant.deferred_fill(np.float32, [64], fill)
    g.defer(shifted)
    g.output("y", g.input("x", np.float32, [64, 64]) + shifted)
    assert (shifted.is_constant, calls) == (True, [])
    saved = g.save(tmp_path / "m.onnx", external_data=True)
    assert (saved.data_file, sorted(calls)) == (tmp_path / "m.onnx.data", ["fill", "make"])
    for model in (g.compile(), Model.load(tmp_path / "m.onnx")):
        assert_same(model.session().run(np.zeros((64, 64)))[0], noise(64, 64) + np.float32(0.5))
    assert len(calls) == 4


def compile_with(constant: Constant) -> Model:
    g = Graph()
    g.output("y", g.input("x", np.float32, [2]) + g.constant("w", constant))
    return g.compile()


def test_a_makers_failure_names_the_constant() -> None:
    with pytest.raises(nervure.InputError, match="`w`") as caught:
        compile_with(Constant.deferred(np.float32, [2], lambda: 1 / 0))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(nervure.InputError, match=r"`w`.*its maker gave f32\[3\]"):
        compile_with(Constant.deferred(np.float32, [2], lambda: [1, 2, 3]))
    with pytest.raises(nervure.InputError, match="returned a new array"):
        compile_with(Constant.deferred_fill(np.float32, [2], lambda zeros: zeros + 1))

    def interrupted() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compile_with(Constant.deferred(np.float32, [2], interrupted))


def test_threads_may_compile_one_deferred_constant() -> None:
    constant = Constant.deferred(np.float32, [2], lambda: noise(200_000)[:2])
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(compile_with, [constant] * 8):
            assert_same(model.session().run([0, 0])[0], noise(2))
