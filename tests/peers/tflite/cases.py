"""The list that each family of operators adds its small models to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from tflite.build import Coding, Recipe

# A coding for each type. With them, a value lies within about 4 of zero.
CODINGS: dict[str, Coding | None] = {"i1": (0.03, -7), "u1": (0.025, 120), "i2": (1e-4, 0)}
BYTES = ("f4", "i1", "u1")


@dataclass(frozen=True)
class Case:
    name: str
    fill: Recipe
    # How many codes a quantised result may be from LiteRT's, which rounds on the way.
    codes: int
    # How far a float may be, as a share of the largest or of 1.
    share: float
    # Whether it needs LiteRT's XNNPACK delegate.
    delegates: bool
    # Whether the file gives the shapes of the operators' results.
    settles: bool

    def __str__(self) -> str:
        return self.name


CASES: list[Case] = []


def case(
    codes: int = 0,
    share: float = 1e-5,
    delegates: bool = False,
    settles: bool = True,
    **choices: Any,
) -> Callable[[Callable[..., Any]], None]:
    """Adds a model for each combination of the values that `choices` lists."""

    def add(fill: Callable[..., Any]) -> None:
        for values in product(*choices.values()):
            chosen = dict(zip(choices, values, strict=True))
            name = f"{fill.__name__}{list(values)}"
            CASES.append(Case(name, partial(fill, **chosen), codes, share, delegates, settles))

    return add
