"""A model's inputs and outputs, and the ways to say which is meant."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from nervure._arrays import SEQUENCE, TYPES, Array, numpy_type, type_name
from nervure._errors import InputError, UnknownKeyError

if TYPE_CHECKING:
    from nervure._native import PortFacts

Shape: TypeAlias = tuple[int | str | None, ...]


class Quantisation(NamedTuple):
    """What a tensor's integers stand for: `scale * (integer - zero_point)`."""

    scales: list[float]
    zero_points: list[int]
    axis: int
    """The axis along which the scales differ, if there are several."""


@dataclass(frozen=True, eq=False, repr=False)
class Port:
    """One input or output of one model."""

    position: int
    """Its place among the model's inputs, or among its outputs."""
    names: tuple[str, ...]
    """Every name that it goes by. The file's comes first."""
    shape: Shape | None = None
    """Each axis's size, or its name or `None` if it is open. Even the rank may be unknown."""
    labels: Array | None = None
    """The class of each column, if the file gives this output as a map for each row."""
    quantisation: Quantisation | None = None
    """The scale and the zero point that its integers have, if the file says."""
    _code: int | None = None
    _title: str = "port"

    @classmethod
    def _from_facts(cls, facts: "PortFacts") -> "Port":
        shape, quantisation = facts["shape"], facts["quantisation"]
        return cls(
            facts["position"],
            tuple(facts["names"]),
            None if shape is None else tuple(shape),
            facts["labels"],
            None if quantisation is None else Quantisation(*quantisation),
            facts["dtype"],
            facts["title"],
        )

    @property
    def name(self) -> str | None:
        """The name that the file gave it, if it has one."""
        return self.names[0] if self.names else None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of its elements, unless it is a sequence or only a run can tell."""
        return numpy_type(self._code) if self._code in TYPES else None

    @property
    def is_sequence(self) -> bool:
        """Whether its value is a list of arrays."""
        return self._code == SEQUENCE

    def __str__(self) -> str:
        return self._title

    def __repr__(self) -> str:
        return f"<{self._title}: {type_text(self._code, self.shape)}>"


Key: TypeAlias = str | int | Port


def type_text(code: int | None, shape: Iterable[int | str | None] | None) -> str:
    """Shows `float32[batch, 4]`."""
    if shape is None:
        return type_name(code)
    return f"{type_name(code)}[{', '.join('?' if size is None else str(size) for size in shape)}]"


class PortIndex(dict[Key, int]):
    """Maps each key of some ports to that port's place among them. The native module reads it too.

    The `hidden` ports follow the others, and have no position as a key.
    """

    def __init__(self, side: str, shown: Sequence[Port], hidden: Sequence[Port] = ()) -> None:
        super().__init__((place, place) for place in range(len(shown)))
        self.side, self.ports = side, (*shown, *hidden)
        for place, port in enumerate(self.ports):
            self.setdefault(port, place)
            for name in port.names:
                self.setdefault(name, place)
        self.plain_keys = tuple(self.plain_key(place) for place in range(len(shown)))

    def plain_key(self, place: int) -> str | int:
        """A port's first name, or its position if it has none or another port has that name."""
        name = self.ports[place].name
        return name if name is not None and self[name] == place else place

    def port(self, key: Key) -> Port:
        return self.ports[self[key]]

    def subset(self, keys: Iterable[Key]) -> "PortIndex":
        """An index of some of the ports, in the order of `keys`."""
        chosen = [keys] if isinstance(keys, str) else keys
        return PortIndex(self.side, list(dict.fromkeys(map(self.port, chosen))))

    def __missing__(self, key: object) -> NoReturn:
        keys = ", ".join(f"`{key}`" for key in self.plain_keys)
        listed = f"the {self.side}s are {keys}" if keys else f"there are no {self.side}s"
        if isinstance(key, Port):
            raise UnknownKeyError(f"{key} isn't one of this model's: {listed}")
        asked = f"`{key}`" if isinstance(key, str) else f"at position {key!r}"
        raise UnknownKeyError(f"there is no {self.side} {asked}: {listed}")


def by_key(
    values: Sequence[Any], named: dict[str, Any], free: Sequence[Port], inputs: Sequence[Port]
) -> dict[Any, Any]:
    """Gives each of a call's inputs a key. Those with none go to the `free` inputs in order."""
    if len(values) == 1 and isinstance(values[0], Mapping):
        keyed = dict(values[0])
    else:
        if len(values) == 1 and not named and _lists_inputs(values[0], free):
            values = values[0]
        ports = inputs if len(values) == len(inputs) else free
        if len(values) > len(ports):
            raise InputError(f"{len(values)} inputs are given, but the model needs {len(free)}")
        keyed = dict(zip(ports, values, strict=False))
    for name, value in named.items():
        if name in keyed:
            raise InputError(f"input `{name}` is given twice")
        keyed[name] = value
    return keyed


def _lists_inputs(value: object, free: Sequence[Port]) -> bool:
    """Whether a call's only argument is a list of inputs, rather than one input as nested lists."""
    if not isinstance(value, list | tuple):
        return False
    if len(free) != 1:
        return True
    shape = None if free[0].is_sequence else free[0].shape
    return len(value) == 1 and shape is not None and getattr(value[0], "ndim", None) == len(shape)
