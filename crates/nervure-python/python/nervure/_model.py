"""A loaded model."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from nervure import _native
from nervure._crowd import Crowd
from nervure._errors import InputError
from nervure._options import Options, merged
from nervure._pickling import State, check_version, versioned
from nervure._ports import Key, Port, PortIndex, by_key
from nervure._session import Session
from nervure._source import Files, PathOrBytes, Source, files_of, load_files, load_path

if TYPE_CHECKING:
    from nervure._native import SignatureFacts


@dataclass(frozen=True)
class Metadata:
    """What an ONNX file says of its model as a whole. A field that it leaves out is empty."""

    producer: str
    producer_version: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    properties: dict[str, str]
    """The exporter's keys and values, such as a robot's joint names."""


@dataclass(frozen=True)
class Signature:
    """The types, ranks and fixed sizes of inputs that one set of plans serves."""

    text: str
    row_obstacle: str | None
    """What prevents the proof that rows are independent, if anything does."""
    data_dependent_node: str | None
    """The first node whose shape or branch depends on data, if there is one."""
    pinned_axes: tuple[tuple[int, int, str], ...]
    """Each open axis that is fixed here: the input's position, the axis, and the node at fault."""

    @classmethod
    def _from_facts(cls, facts: "SignatureFacts") -> Self:
        pinned = tuple(facts["pinned_axes"])
        return cls(facts["text"], facts["row_obstacle"], facts["data_dependent_node"], pinned)

    @property
    def has_independent_rows(self) -> bool:
        """Whether no row can affect another. Then a row has the same bits in any batch."""
        return self.row_obstacle is None

    def __str__(self) -> str:
        return self.text


class Model:
    """A model's weights and plans, which any number of sessions, crowds and threads can share.

    Make one with `Model.load` or `Graph.compile`.
    """

    options: Options
    """The options that it was loaded with."""
    inputs: tuple[Port, ...]
    """The inputs that a run needs, in order."""
    outputs: tuple[Port, ...]
    """The outputs, in order."""
    variables: tuple[Port, ...]
    """The values that it keeps from one run to the next, as TFLite models can."""
    optional_inputs: tuple[Port, ...]
    """The inputs that have defaults. A run may give any of them by name."""

    def __init__(self, engine: _native.Model, source: Source, options: Options) -> None:
        self._engine, self._source, self.options = engine, source, options
        self.inputs, self.variables, self.optional_inputs, self.outputs = (
            tuple(map(Port._from_facts, group)) for group in engine.ports()
        )
        self._inputs = PortIndex("input", self.inputs, self.variables + self.optional_inputs)
        self._outputs = PortIndex("output", self.outputs)

    @classmethod
    def load(
        cls,
        source: PathOrBytes,
        options: Options | None = None,
        *,
        external_files: Mapping[str, bytes] | None = None,
        **changes: Any,
    ) -> Self:
        """Loads an ONNX or TFLite model from a path, or from its file's bytes.

        Any field of `Options` may be given as a keyword. A model that is given as bytes finds its
        external data in `external_files`, by each file's path from the model's folder.
        """
        options = merged(options, changes)
        if isinstance(source, bytes | bytearray | memoryview):
            files = Files(
                bytes(source), {name: bytes(data) for name, data in (external_files or {}).items()}
            )
            return cls(*load_files(files, options), options)
        if external_files:
            raise InputError("`external_files` is for a model that is given as bytes")
        return cls(*load_path(source, options), options)

    def session(
        self,
        *,
        outputs: Iterable[Key] | None = None,
        state: Mapping[Any, Key] | None = None,
        seed: int = 0,
    ) -> Session:
        """Starts a `Session`, which runs the model."""
        return Session(self, outputs=outputs, state=state, seed=seed)

    def crowd(
        self,
        *,
        outputs: Iterable[Key] | None = None,
        state: Mapping[Any, Key] | None = None,
        constants: Mapping[Any, Any] | None = None,
        seed: int = 0,
    ) -> Crowd:
        """Starts a `Crowd`, which runs the model for many agents."""
        return Crowd(self, outputs=outputs, state=state, constants=constants, seed=seed)

    def input(self, key: Key) -> Port:
        """One input, optional or not, or one variable."""
        return self._inputs.port(key)

    def output(self, key: Key) -> Port:
        """One output."""
        return self._outputs.port(key)

    @property
    def metadata(self) -> Metadata:
        """What its file says of it as a whole."""
        return Metadata(**self._engine.metadata())

    @property
    def instruction_set(self) -> str:
        """The instruction set that its kernels use."""
        return self._engine.instruction_set()

    @property
    def plans_compiled(self) -> int:
        """How many plans it has compiled so far. A rise in a control loop shows a hitch."""
        return self._engine.plans_compiled()

    def compile(self, /, *inputs: Any, **named: Any) -> Signature:
        """Compiles now for the signature of some example inputs, given as to `Session.run`."""
        keyed = by_key(inputs, named, self.inputs, self.inputs)
        return Signature._from_facts(self._engine.compile(self._inputs, keyed))

    def signatures(self) -> list[Signature]:
        """The signatures that it has plans for."""
        return [Signature._from_facts(facts) for facts in self._engine.signatures()]

    def freeze(self) -> None:
        """From now on, a run that would have to compile raises `LimitError` instead."""
        self._engine.freeze()

    def __repr__(self) -> str:
        return f"Model(inputs={list(self.inputs)}, outputs={list(self.outputs)})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> State:
        files = files_of(self._source)
        return versioned(model=files.model, external=files.external, options=asdict(self.options))

    def __setstate__(self, state: State) -> None:
        check_version(state)
        options, files = Options(**state["options"]), Files(state["model"], state["external"])
        Model.__init__(self, *load_files(files, options), options)
