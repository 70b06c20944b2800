"""Tables that remap ids."""

from collections.abc import Iterator, Mapping
from operator import index
from typing import Any

import numpy as np

from nervure import _native
from nervure._arrays import Array, code_of, convert
from nervure._errors import InputError, signed
from nervure._pickling import State, check_version, versioned


class RemapTable(Mapping[int, int]):
    """An immutable mapping from integer ids to int64 values, alone or as an operator.

    Keys may be any int64, or any uint64. In `remap`, an absent id gives `default`.
    """

    def __init__(self, pairs: Mapping[int, int], default: int = 0) -> None:
        self._pairs = {index(key): signed(value, "a value") for key, value in pairs.items()}
        self._default = signed(default, "the default")
        least, most = min(self._pairs, default=0), max(self._pairs, default=0)
        is_unsigned = most >= 1 << 63
        if most >= 1 << 64 or least < (0 if is_unsigned else -(1 << 63)):
            raise InputError(f"the keys, from {least} to {most}, fit neither int64 nor uint64")
        keys = np.fromiter(self._pairs, np.uint64 if is_unsigned else np.int64)
        values = np.fromiter(self._pairs.values(), np.int64)
        self._engine = _native.RemapTable(keys, values, self._default)

    @property
    def default(self) -> int:
        """What an absent id gives."""
        return self._default

    def remap(self, ids: Any, column: int | None = None) -> Array:
        """Looks up 1-D ids, or one column of 2-D ones, and gives int64 values of shape `[n, 1]`."""
        if isinstance(ids, list | tuple):
            # NumPy would take an empty list, or one with very large ids, for floats.
            listed = np.array(ids, dtype=object)
            is_unsigned = any(isinstance(id, int) and id >= 1 << 63 for id in listed.flat)
            ids = convert(ids, code_of(np.uint64 if is_unsigned else np.int64), "the ids")
        return self._engine.remap(ids, None if column is None else signed(column, "the column"))

    def __getitem__(self, key: int) -> int:
        return self._pairs[key]

    def __iter__(self) -> Iterator[int]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"<RemapTable of {len(self)} keys, with default {self._default}>"

    def __getstate__(self) -> State:
        return versioned(pairs=self._pairs, default=self._default)

    def __setstate__(self, state: State) -> None:
        check_version(state)
        RemapTable.__init__(self, state["pairs"], state["default"])


def engine_table(table: Mapping[int, int], default: int | None) -> _native.RemapTable:
    if isinstance(table, RemapTable) and default is None:
        return table._engine
    return RemapTable(table, default or 0)._engine
