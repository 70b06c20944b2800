"""The results of a run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nervure._arrays import Array
from nervure._pickling import State, check_version, versioned
from nervure._ports import Key, Port, PortIndex


class Outputs(Mapping[Key, Array]):
    """A run's results: an immutable mapping, in the model's order.

    A key is an output's `Port`, its position, or any of its names. Iterating gives each one's first
    name, or its position if it has none. The arrays are yours, and no later run writes over them.
    A sequence is a list of arrays, and an absent value is `None`.

    Outputs are equal when their arrays have the same types, shapes and bits.
    """

    __slots__ = ("_index", "_values")

    def __init__(self, index: PortIndex, values: Sequence[Array]) -> None:
        self._index = index
        self._values = values

    def __getitem__(self, key: Key) -> Array:
        return self._values[self._index[key]]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._index.plain_keys)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def ports(self) -> tuple[Port, ...]:
        """The port of each output."""
        return self._index.ports

    @property
    def names(self) -> tuple[str, ...]:
        """Every name of every output, in order."""
        return tuple(name for port in self.ports for name in port.names)

    def to_dict(self) -> dict[str, Array]:
        """Each array under its first name, or under its position as a string if it has none."""
        return {str(key): value for key, value in zip(self, self._values, strict=True)}

    def to_tuple(self) -> tuple[Array, ...]:
        """The arrays in order, to unpack."""
        return tuple(self._values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outputs):
            return NotImplemented
        return _bits(list(self._values)) == _bits(list(other._values))

    def __repr__(self) -> str:
        return f"Outputs({dict(self)!r})"

    def __getstate__(self) -> State:
        return versioned(names=[port.names for port in self.ports], values=list(self._values))

    def __setstate__(self, state: State) -> None:
        check_version(state)
        ports = [Port(position, names) for position, names in enumerate(state["names"])]
        self._index, self._values = PortIndex("output", ports), state["values"]


def _bits(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    return None if value is None else [_bits(item) for item in value]
