"""Element types, and converting whatever the native module can't borrow as it is.

A type's *code* is its number in ONNX.
"""

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nervure._errors import InputError, UnsupportedError

Array: TypeAlias = NDArray[Any]


class TypeNames(NamedTuple):
    numpy: str
    onnx: str


FLOAT32, TEXT, SEQUENCE, ABSENT = 1, 8, 1000, 1001

# NumPy has the types up to 13, and the package `ml_dtypes` has the others.
TYPES = {
    1: TypeNames("float32", "float"),
    2: TypeNames("uint8", "uint8"),
    3: TypeNames("int8", "int8"),
    4: TypeNames("uint16", "uint16"),
    5: TypeNames("int16", "int16"),
    6: TypeNames("int32", "int32"),
    7: TypeNames("int64", "int64"),
    8: TypeNames("object", "string"),
    9: TypeNames("bool", "bool"),
    10: TypeNames("float16", "float16"),
    11: TypeNames("float64", "double"),
    12: TypeNames("uint32", "uint32"),
    13: TypeNames("uint64", "uint64"),
    16: TypeNames("bfloat16", "bfloat16"),
    17: TypeNames("float8_e4m3fn", "float8e4m3fn"),
    18: TypeNames("float8_e4m3fnuz", "float8e4m3fnuz"),
    19: TypeNames("float8_e5m2", "float8e5m2"),
    20: TypeNames("float8_e5m2fnuz", "float8e5m2fnuz"),
    21: TypeNames("uint4", "uint4"),
    22: TypeNames("int4", "int4"),
    23: TypeNames("float4_e2m1fn", "float4e2m1"),
    24: TypeNames("float8_e8m0fnu", "float8e8m0"),
    25: TypeNames("uint2", "uint2"),
    26: TypeNames("int2", "int2"),
    27: TypeNames("float6_e2m3fn", "float6e2m3"),
    28: TypeNames("float6_e3m2fn", "float6e3m2"),
}
_LAST_IN_NUMPY = 13
_CODES = {names.numpy: code for code, names in TYPES.items()}
_FLOATS = {code for code, names in TYPES.items() if "float" in names.numpy}
# The engine extends these to a whole byte, and `ml_dtypes` doesn't.
_NARROW_SIGNED = {_CODES["int4"], _CODES["int2"]}


@cache
def numpy_type(code: int) -> np.dtype[Any]:
    name = TYPES[code].numpy
    if code <= _LAST_IN_NUMPY:
        return np.dtype(name)
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError) as error:
        raise UnsupportedError(f"NumPy has no {name}: install the package ml_dtypes") from error
    return dtype


def type_name(code: int | None) -> str:
    return TYPES[code].numpy if code in TYPES else "sequence" if code == SEQUENCE else "?"


def code_of(dtype: DTypeLike) -> int:
    if isinstance(dtype, str) and dtype in _CODES:
        return _CODES[dtype]
    known = np.dtype(dtype)
    if known.kind in "OSTU":
        return TEXT
    if known.name not in _CODES:
        raise UnsupportedError(f"a tensor can't hold {known}")
    return _CODES[known.name]


def convert(value: object, code: int | None, what: str) -> Array:
    """Makes an aligned array in C order, and copies only if it must.

    A number may be rounded to a float type, but must be kept exactly by any other. With no `code`,
    an array keeps its type, and Python's floats become float32.
    """
    try:
        array = _as_array(value)
        is_python = isinstance(value, list | tuple | float) and not isinstance(value, np.generic)
        if code is None:
            code = FLOAT32 if is_python and array.dtype == np.float64 else code_of(array.dtype)
        if code == TEXT:
            return array
        dtype = numpy_type(code)
        if array.dtype == dtype:
            return array.astype(dtype, order="C", copy=not array.flags.aligned)
        if array.dtype.kind not in "biuf" and _CODES.get(array.dtype.name, TEXT) == TEXT:
            raise InputError(f"{what} needs {dtype}, not {_describe(value, array)}")
        if code in _FLOATS:
            return _rounded(array, code, what)
        # NumPy makes floats of a list that has both small and very large integers.
        is_lossy = is_python and array.dtype.kind == "f"
        return _exact(np.array(value, dtype=object) if is_lossy else array, dtype, what)
    except (InputError, UnsupportedError):
        raise
    except (ArithmeticError, BufferError, RuntimeError, TypeError, ValueError) as error:
        needed = "an array" if code is None else type_name(code)
        raise InputError(f"{what} can't be converted to {needed}: {error}") from error


def _as_array(value: Any) -> Array:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        # PyTorch lends a tensor that has a gradient only once it is detached, which copies nothing.
        return np.from_dlpack(value.detach() if getattr(value, "requires_grad", False) else value)
    return np.asarray(value)


def _describe(value: object, array: Array) -> str:
    return str(array.dtype) if array.ndim else f"a {type(value).__name__}"


def _rounded(array: Array, code: int, what: str) -> Array:
    dtype = numpy_type(code)
    if code <= _LAST_IN_NUMPY:
        try:
            with np.errstate(all="ignore", over="raise"):
                return array.astype(dtype, order="C")
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        rounded = array.astype(dtype, order="C")
        too_large = array[np.isfinite(array) & ~np.isfinite(rounded)]
    if too_large.size:
        raise InputError(f"{what} needs {dtype}, and {too_large[0]} is too large for that")
    return rounded


def _exact(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    changed = array[converted != array]
    if changed.size:
        raise InputError(f"{what} needs {dtype}, which can't hold {changed[0]}")
    return converted


def prepare(value: object, code: int | None, item_code: int | None, what: str) -> tuple[int, Any]:
    """Gives the native module a value's code, and its content in the form for that code."""
    if value is None:
        return ABSENT, None
    if code == SEQUENCE:
        if not isinstance(value, list | tuple):
            raise InputError(f"{what} needs a list of arrays, not a {type(value).__name__}")
        return SEQUENCE, [prepare(item, item_code, None, what) for item in value]
    array = convert(value, code, what)
    code = code_of(array.dtype) if code is None else code
    if code == TEXT:
        return TEXT, (array.shape, [_string(item, what) for item in array.flat])
    if code in _NARROW_SIGNED:
        return code, array.astype(np.int8)
    return code, array if code <= _LAST_IN_NUMPY else array.view(f"u{array.itemsize}")


def _string(item: object, what: str) -> str:
    try:
        if isinstance(item, bytes):
            return item.decode()
        if isinstance(item, str):
            return item.encode().decode()
    except UnicodeError as error:
        raise InputError(f"{what} needs UTF-8: {error}") from error
    raise InputError(f"{what} needs strings, not {type(item).__name__}")


def from_strings(strings: list[str], shape: Sequence[int]) -> Array:
    return np.array(strings, dtype=object).reshape(shape)


def from_bits(bits: Array, code: int) -> Array:
    if code in _NARROW_SIGNED:
        return bits.view(np.int8).astype(numpy_type(code))
    return bits.view(numpy_type(code))
