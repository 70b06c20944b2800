"""Constants that are made only when they are needed."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from nervure import _native
from nervure._arrays import Array, code_of, numpy_type
from nervure._errors import InputError, unsigned


class Constant:
    """A deferred constant: a type, a shape, and a *maker* that produces the value on demand.

    The maker is called once for each save or pickle, and once for compiling, so it must give the
    same value each time. If it raises an exception, that is the `__cause__` of an `InputError`.
    """

    def __init__(self, engine: _native.Constant) -> None:
        self._engine = engine

    @classmethod
    def deferred(cls, dtype: DTypeLike, shape: Sequence[int], make: Callable[[], Any]) -> Self:
        """A constant whose maker returns its value."""
        sizes = [unsigned(size, "a size") for size in shape]
        return cls(_native.Constant.deferred(code_of(dtype), sizes, make))

    @classmethod
    def deferred_fill(
        cls, dtype: DTypeLike, shape: Sequence[int], fill: Callable[[Array], object]
    ) -> Self:
        """A constant whose maker fills an array of zeros in place."""
        sizes = tuple(shape)

        def make() -> Array:
            array = np.zeros(sizes, numpy_type(code_of(dtype)))
            result = fill(array)
            if (
                isinstance(result, np.ndarray)
                and result.size
                and not np.shares_memory(result, array)
            ):
                raise InputError("its maker returned a new array: use `Constant.deferred` for that")
            return array

        return cls.deferred(dtype, sizes, make)


def engine_constant(value: object, code: int | None) -> _native.Constant:
    if value is None:
        raise InputError("a constant needs a value, not None")
    return value._engine if isinstance(value, Constant) else _native.Constant(value, code)
