"""ONNX Runtime's session."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from nervure import _native
from nervure._arrays import SEQUENCE, TYPES, code_of
from nervure._errors import unsigned
from nervure._graph.graph import Graph
from nervure._model import Model
from nervure._ort.options import (
    CPU,
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
    refuse,
)
from nervure._pickling import State, check_version, versioned
from nervure._source import PathOrBytes

if TYPE_CHECKING:
    from nervure._native import PortFacts

_seed = 0


def set_seed(seed: int) -> None:
    """Chooses the random numbers of each `InferenceSession` made from now on. The default is 0."""
    global _seed
    _seed = unsigned(seed, "a seed")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[Any]
    """Each axis's size, or its name or `None` if it is open."""


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says of the model as a whole."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Any number of threads may call `run` at once.

    What it can't honour raises `UnsupportedError`. It also takes a `Model`, which has more options.
    """

    def __init__(
        self,
        path_or_bytes: PathOrBytes | Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        check_providers(providers, provider_options)
        for name in kwargs.keys() - {"disabled_optimizers", "enable_fallback"}:
            refuse(f"the argument `{name}`")
        if not isinstance(sess_options, SessionOptions | None):
            refuse(f"options of the type {type(sess_options)}", "use `nervure.SessionOptions`")
        options = copy.deepcopy(sess_options) or SessionOptions()
        if isinstance(path_or_bytes, Model):
            if sess_options is not None:
                refuse("session options for a model that is loaded already")
            model = path_or_bytes
        else:
            model = Model.load(path_or_bytes, options._translate())
            if options.optimized_model_filepath:
                Graph.read(path_or_bytes).save(options.optimized_model_filepath, optimize=True)
        self._start(model, options, _seed, 0)

    def _start(self, model: Model, options: SessionOptions, seed: int, step: int) -> None:
        if model.variables:
            refuse("a model's variables in a session with no state", "use `Model.session`")
        self._model, self._options, self._seed = model, options, seed
        self._pool = _native.SessionPool(model._engine, model._inputs, model._outputs, seed, step)
        self._inputs, _, self._overridable, self._outputs = model._engine.ports()
        self._absent = {facts["names"][0]: None for facts in self._inputs if facts["may_be_absent"]}
        self._has_maps = any(port.labels is not None for port in model.outputs)

    @property
    def model(self) -> Model:
        """The model that it runs."""
        return self._model

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Runs the model, and returns the outputs that are named, or else all of them."""
        if run_options is not None and not isinstance(run_options, RunOptions):
            refuse(f"options of the type {type(run_options)}", "use `nervure.RunOptions`")
        if self._absent or type(input_feed) is not dict:
            input_feed = {**self._absent, **input_feed}
        values = self._pool.run(output_names or None, input_feed)
        if self._has_maps:
            keys: Sequence[str | int] = output_names or range(len(values))
            for place, key in enumerate(keys):
                if (labels := self._model.output(key).labels) is not None:
                    rows, classes = values[place].tolist(), labels.tolist()
                    values[place] = [dict(zip(classes, row, strict=True)) for row in rows]
        return values

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return [_describe(facts) for facts in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        return [_describe(facts) for facts in self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        return [_describe(facts) for facts in self._overridable]

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says of the model as a whole."""
        metadata = self._model.metadata
        return ModelMetadata(
            metadata.producer,
            metadata.graph_name,
            metadata.domain,
            metadata.description,
            metadata.graph_description,
            metadata.version,
            metadata.properties,
        )

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """Nervure runs on the CPU."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU has no options."""
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Checks that the CPU is among them."""
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """It has no effect, since there is one provider."""

    def enable_fallback(self) -> None:
        """It has no effect, since there is one provider."""

    def io_binding(self) -> NoReturn:
        """It is refused."""
        refuse("`io_binding`", "`run` borrows its inputs already")

    def run_with_iobinding(self, *arguments: object, **named: object) -> NoReturn:
        """It is refused."""
        self.io_binding()

    def run_with_ort_values(self, *arguments: object, **named: object) -> NoReturn:
        """It is refused."""
        refuse("`run_with_ort_values`", "give arrays to `run`")

    def run_async(self, *arguments: object, **named: object) -> NoReturn:
        """It is refused."""
        refuse("`run_async`", "call `run` from a thread")

    def end_profiling(self) -> NoReturn:
        """It is refused."""
        refuse("`end_profiling`", "use `nervure.profile`")

    def __getstate__(self) -> State:
        options, step = asdict(self._options), self._pool.step()
        return versioned(model=self._model, options=options, seed=self._seed, step=step)

    def __setstate__(self, state: State) -> None:
        check_version(state)
        options = SessionOptions(**state["options"])
        self._start(state["model"], options, state["seed"], state["step"])


def _describe(facts: "PortFacts") -> NodeArg:
    name = facts["names"][0] if facts["names"] else str(facts["position"])
    if (labels := facts["labels"]) is not None:
        key = TYPES[code_of(labels.dtype)].onnx
        return NodeArg(name, f"seq(map({key},tensor(float)))", [])
    code = facts["declared_dtype"] or facts["dtype"]
    kind = f"seq({_tensor(facts['item_dtype'])})" if code == SEQUENCE else _tensor(code)
    declared, inferred = facts["declared_shape"], facts["shape"]
    shape = list(inferred or ()) if declared is None else list(declared)
    if code != SEQUENCE and inferred is not None and len(inferred) == len(shape):
        # A size that inference knows is surer than a name for it.
        shape = [
            found if size is None or (isinstance(size, str) and isinstance(found, int)) else size
            for size, found in zip(shape, inferred, strict=True)
        ]
    kind = f"optional({kind})" if facts["may_be_absent"] else kind
    return NodeArg(name, kind, [] if code == SEQUENCE else shape)


def _tensor(code: int | None) -> str:
    return f"tensor({TYPES[code].onnx if code in TYPES else 'undefined'})"
