"""The command's tools that explain a model."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from nervure import _native
from nervure._arrays import Array
from nervure._errors import FileError, InputError, unsigned
from nervure._graph.graph import Graph
from nervure._graph.handles import Operator
from nervure._model import Model
from nervure._ports import by_key
from nervure._session import Session
from nervure._source import PathOrBytes, graph_of

AnyModel: TypeAlias = Model | Graph | PathOrBytes


@dataclass(frozen=True)
class ComparedTensor:
    """One row of a `Comparison`. Its errors are `None` if the two can't be compared."""

    name: str
    node: str | None
    """The operator that computes it, unless it is an input or a constant."""
    is_output: bool
    type: str
    """Its type and shape, such as `f32[1, 8]`."""
    reference_type: str
    largest_error: float | None
    relative_error: float | None
    """The largest error, as a share of the reference's largest magnitude."""
    cosine: float | None
    differs: bool
    """Whether it can't be compared, or has an element past the tolerance."""
    error_jumps: bool
    """Whether its error is far above that of all it is computed from. Look here for the cause."""
    is_random: bool
    """Whether it depends on random draws, which another program would make differently."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """How far each of a model's tensors is from a reference. It prints as a table."""

    tensors: dict[str, ComparedTensor]
    """The tensors by name, in the order that the model computes them."""
    skipped: dict[str, list[str]]
    """Each name that only one side has, with the other's names that are most like it."""
    _text: str
    _fault: str | None

    def check(self) -> None:
        """Raises `AssertionError`, which names the first, if any tensor is past the tolerance."""
        if self._fault is not None:
            raise AssertionError(f"{self._fault}\n\n{self._text}")

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True, repr=False)
class Profile:
    """Where a run's time goes. It prints as totals by kind, and then the slowest steps."""

    kinds: list[dict[str, Any]]
    """The totals for each type of operator, slowest first, as `nervure bench --json` has them."""
    steps: list[dict[str, Any]]
    """Each step in the order that it ran, likewise."""
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text


def probe(
    model: AnyModel, inputs: Any, tensors: Iterable[str] | None = None, *, seed: int = 0
) -> dict[str, Array]:
    """Runs a model once, and returns some inner tensors in the graph's order, and then the outputs.

    `inputs` is one argument of `Session.run`. By default, `tensors` are all that have a name and
    carry data to an output. Operators aren't fused around them, so they may round differently.
    """
    loaded = _loaded(model)
    return dict(_probe(loaded, seed).run(_keyed(loaded, inputs), _names(tensors)))


def compare(
    model: AnyModel,
    reference: AnyModel | Mapping[str, Any],
    inputs: Any,
    *,
    tensors: Iterable[str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Comparison:
    """Runs a model once, and compares its tensors, inner ones too, with those of the same names.

    The reference is a trainer's arrays, in a mapping or a `.npz` file, or else another model, which
    may be the same file under other options. `tensors` chooses among inner ones, as for `probe`.
    `tolerance` is the largest relative error that `Comparison.check` allows.
    """
    loaded, names = _loaded(model), _names(tensors)
    ours, keyed = _probe(loaded, seed), _keyed(loaded, inputs)
    if isinstance(reference, str | os.PathLike) and Path(reference).suffix == ".npz":
        reference = _archive(Path(reference))
    if not isinstance(reference, Mapping):
        report = ours.compare_with_model(keyed, _probe(_loaded(reference), seed), names, tolerance)
    elif names is None:
        report = ours.compare_with_arrays(keyed, list(reference.items()), tolerance)
    else:
        raise InputError("with arrays as the reference, their keys choose the tensors")
    rows = {row["name"]: ComparedTensor(**row) for row in report["rows"]}
    return Comparison(rows, dict(report["skipped"]), report["text"], report["fault"])


def profile(model: AnyModel | Session, inputs: Any, *, runs: int = 10) -> Profile:
    """Times each step of some warm runs. A session is copied, so its state stays as it is.

    A cache grows with each run. If the inputs fit only its present length, `runs` must be 1.
    """
    session, keyed = _warm(model, inputs)
    text, figures = session._engine.profile(keyed, unsigned(runs, "the number of runs"))
    totals = json.loads(figures)
    return Profile(totals["kinds"], totals["steps"], text)


def trace(model: AnyModel | Session, inputs: Any, *, runs: int = 5) -> str:
    """Some warm runs as a timeline, in the JSON that Perfetto opens. See `profile`."""
    session, keyed = _warm(model, inputs)
    return session._engine.trace(keyed, unsigned(runs, "the number of runs"))


def draw(
    model: AnyModel,
    operators: Iterable[Operator] | None = None,
    *,
    unfold: bool = False,
    format: Literal["svg", "dot"] = "svg",
) -> str:
    """A picture of a model, which needn't be one that can run, as SVG or for Graphviz.

    A large graph's repeated blocks are folded, unless `unfold` is true. With `operators`, which are
    those of a `Graph`, only they are drawn.
    """
    if format not in ("svg", "dot"):
        raise InputError(f"a picture's format is `svg` or `dot`, not `{format}`")
    if isinstance(model, Model):
        graph = graph_of(model._source, model.options)
    else:
        graph = (model if isinstance(model, Graph) else Graph.read(model))._engine
    ids = None if operators is None else [operator._id for operator in operators]
    return _native.draw(graph, ids, unfold, format == "svg")


def _loaded(model: AnyModel) -> Model:
    if isinstance(model, Graph):
        return model.compile()
    return model if isinstance(model, Model) else Model.load(model)


def _probe(model: Model, seed: int) -> _native.Probe:
    graph, seed = graph_of(model._source, model.options), unsigned(seed, "a seed")
    return _native.Probe(graph, model._engine, model._inputs, model.options, seed)


def _keyed(model: Model, inputs: Any) -> dict[Any, Any]:
    return by_key([inputs], {}, model.inputs, model.inputs)


def _names(tensors: Iterable[str] | None) -> list[str] | None:
    return None if tensors is None else [tensors] if isinstance(tensors, str) else list(tensors)


def _archive(path: Path) -> dict[str, Array]:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (OSError, ValueError) as error:
        raise FileError(f"can't read `{path}`: {error}") from error


def _warm(model: AnyModel | Session, inputs: Any) -> tuple[Session, dict[Any, Any]]:
    session = copy.copy(model) if isinstance(model, Session) else _loaded(model).session()
    keyed = by_key([inputs], {}, session._free, session.model.inputs)
    # Inputs may fit only the present length of a cache, so the warming run is taken back.
    states = {position: session._engine.state(position) for position in session._feeders}
    session.run(keyed)
    session.reset_state()
    for position, value in states.items():
        if value is not None:
            session._engine.set_state(position, value)
    return session, keyed
