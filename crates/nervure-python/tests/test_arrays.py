"""What a run accepts as an input, and gives as an output."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from models import Array, assert_same, identity, noise, onnx_model
from onnx import TensorProto, helper

import nervure
from nervure import Graph, Model
from nervure._arrays import TEXT, TYPES, numpy_type


class Foreign:
    """Another library's tensor, which offers only DLPack."""

    def __init__(self, array: Array) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Tracked:
    """A tensor with a gradient, which PyTorch lends only once it is detached."""

    requires_grad = True

    def __init__(self, array: Array) -> None:
        self.detach = lambda: Foreign(array)

    def __dlpack__(self, **_: object) -> None:
        raise BufferError("it requires a gradient")


def read_only(array: Array) -> Array:
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array: Array) -> Array:
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS: dict[str, Callable[[Array], object]] = {
    "read-only": read_only,
    "unaligned": unaligned,
    "Fortran order": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype(np.float64),
    "lists": lambda array: array.tolist(),
    "rows": list,
    "buffer": lambda array: array.data,
    "DLPack": Foreign,
    "DLPack with a gradient": Tracked,
    "read-only DLPack": lambda array: Foreign(read_only(array)),
    "strided DLPack": lambda array: Foreign(np.asfortranarray(array)),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array_gives_the_same_bits(form: str) -> None:
    array = noise(3, 4)
    assert_same(identity(np.float32, [3, 4]).session().run(FORMS[form](array))["y"], array)


@pytest.mark.parametrize("form", ["read-only", "DLPack", "read-only DLPack"])
def test_inputs_are_borrowed(form: str) -> None:
    g = Graph()
    g.output("y", g.op("ReduceMax", g.input("x", np.float32, [1 << 20])))
    session = g.compile().session()

    def numpy_bytes(value: object) -> int:
        tracemalloc.start()
        assert session.run(value)["y"] == 1
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert numpy_bytes(FORMS[form](np.ones(1 << 20, np.float32))) < 1 << 16
    assert numpy_bytes(np.ones(1 << 20, np.float64)) >= 4 << 20


@pytest.mark.parametrize("code", sorted(TYPES.keys() - {TEXT}))
def test_every_type_has_the_values_that_numpy_gives_it(code: int) -> None:
    dtype = numpy_type(code)
    assert dtype == helper.tensor_dtype_to_np_dtype(code)
    is_signed = dtype.name.startswith(("int", "float", "bfloat")) and "e8m0" not in dtype.name
    values = np.array([1, -2 if is_signed else 2]).astype(dtype)
    g = Graph()
    x = g.input("x", dtype, [2])
    g.output("same", g.op("Identity", x))
    g.output("float", g.cast(x, np.float32))
    session = g.compile().session()
    for given in (values, values.astype(np.float64).tolist()):
        assert_same(session.run(given)["same"], values)
        assert_same(session.run(given)["float"], values.astype(np.float32))


def test_scalars_and_empty_arrays_keep_their_shapes() -> None:
    for scalar in (16000, np.int64(16000), np.array(16000, np.int32)):
        assert_same(identity(np.int64, []).session().run(scalar)[0], np.array(16000, np.int64))
    assert identity(np.float32, [None, 3]).session().run(np.zeros((0, 3)))[0].shape == (0, 3)


def test_large_integers_in_a_list_stay_exact() -> None:
    values = [1, 2**64 - 1, 2**63 + 1]
    assert identity(np.uint64, [3]).session().run(values)[0].tolist() == values


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        (np.float32, [1e300], "1e\\+300 is too large"),
        (np.float16, np.array([1e6], np.float32), "too large"),
        (np.int64, [0.5], "can't hold 0.5"),
        (np.int64, np.array([np.nan], np.float32), "can't hold nan"),
        (np.uint8, [256], "can't hold 256"),
        (np.uint64, np.array([-1], np.int64), "can't hold -1"),
        (np.bool_, [2], "can't hold 2"),
        (np.bool_, np.array([2], np.uint8).view(np.bool_), "isn't a valid bool"),
        (np.float32, ["1"], "needs float32"),
        (np.float32, [None], "needs float32"),
        (np.float32, [[1], [1, 2]], "can't be converted"),
        (np.float32, [1j], "complex"),
        (str, [1], "needs strings"),
        (str, ["x" * 300], "the limit is 255"),
    ],
)
def test_a_value_that_would_change_is_refused(dtype: Any, value: object, message: str) -> None:
    with pytest.raises(nervure.Error, match=message) as caught:
        identity(dtype, [None]).session().run(x=value)
    assert "input `x`" in str(caught.value)


def test_strings_are_arrays_of_objects() -> None:
    session = identity(str, [1, 2]).session()
    for given in ([["a", "é"]], np.array([["a", "é"]]), np.array([[b"a", "é".encode()]], object)):
        result = session.run(given)[0]
        assert (result.dtype, result.tolist()) == (np.dtype(object), [["a", "é"]])


def test_sequences_are_lists_and_absent_values_are_none() -> None:
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    types = {
        "s": helper.make_sequence_type_proto(floats),
        "o": helper.make_optional_type_proto(floats),
    }
    model = onnx_model(
        [helper.make_node("Identity", [name], [f"{name}2"]) for name in types],
        [helper.make_value_info(name, kind) for name, kind in types.items()],
        [helper.make_value_info(f"{name}2", kind) for name, kind in types.items()],
    ).SerializeToString()
    items, absent = Model.load(model).session().run([np.ones(2), [[3]]], None).to_tuple()
    assert [(item.dtype, item.tolist()) for item in items] == [("f4", [1, 1]), ("f4", [[3]])]
    assert absent is None

    session = nervure.InferenceSession(model)
    assert session.run(None, {"s": []}) == [[], None]
    kinds = ["seq(tensor(float))", "optional(tensor(float))"]
    assert [port.type for port in session.get_inputs()] == kinds
    assert [port.type for port in session.get_outputs()] == kinds
