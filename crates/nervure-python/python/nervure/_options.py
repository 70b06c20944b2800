"""The choices that are made when a model is loaded."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from nervure._errors import unsigned


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to load a model. Only `half_weights`, `int8_weights` and `entry_point` change results.

    A limit that is `None` has the engine's default.
    """

    threads: int = 1
    """Large runs are spread over up to this many threads, the caller's included."""
    simd: Literal["avx512", "avx2", "neon", "scalar"] | None = None
    """An instruction set to use, instead of the fastest that this CPU has."""
    optimize: bool = True
    """Whether to run the passes that only make a model faster."""
    half_weights: bool = False
    """Whether to round the weights of dense and recurrent layers to float16."""
    int8_weights: bool = False
    """Whether to compute large dense layers in 8-bit integers."""
    any_batch: bool = False
    """Whether a model that was exported for a batch of 1 takes any number of rows."""
    entry_point: str | None = None
    """The signature by which to enter a TFLite model."""
    memory_limit: int | None = None
    """The most bytes of weights, working memory or outputs."""
    nesting_limit: int | None = None
    """How deeply subgraphs and functions may nest."""
    inlining_limit: int | None = None
    """The most nodes that inlined functions and copied subgraphs may make."""
    loop_limit: int | None = None
    """The most trips that a run's loops and scans may make in all."""
    max_signatures: int | None = None
    """How many signatures keep their plans."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int):
                unsigned(value, f"`{name}`")


def merged(options: Options | None, changes: dict[str, Any]) -> Options:
    return replace(options or Options(), **changes)
