"""Running a model."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy import ndarray

from nervure import _native
from nervure._arrays import Array
from nervure._errors import unsigned
from nervure._outputs import Outputs
from nervure._pickling import State, check_version, versioned
from nervure._ports import Key, by_key

if TYPE_CHECKING:
    from nervure._model import Model


class Stream(NamedTuple):
    """One row's or agent's place in the random numbers. Equal streams draw equal numbers."""

    id: int
    step: int = 0
    """How many runs it has been through."""


class Session:
    """The memory, and the recurrent and random state, of one run at a time.

    Make one for each thread. A copy or a pickle of it goes on with the same bits.
    """

    def __init__(
        self,
        model: "Model",
        *,
        outputs: Iterable[Key] | None = None,
        state: Mapping[Any, Key] | None = None,
        seed: int = 0,
    ) -> None:
        """`state` maps outputs to the inputs that they feed, as `feed_back` does.

        A run returns copies of `outputs`, or else of all. Leave a large cache out of them, so that
        it stays in place.
        """
        self._model = model
        self._outputs = model._outputs if outputs is None else model._outputs.subset(outputs)
        positions = [port.position for port in self._outputs.ports]
        self._engine = _native.Session(model._engine, model._inputs, positions)
        # The output that feeds each input that has a state, by their positions.
        self._feeders: dict[int, int] = {}
        self._free = model.inputs
        self.seed = seed
        for output, input in (state or {}).items():
            self.feed_back(output, input)

    @property
    def model(self) -> "Model":
        """The model that it runs."""
        return self._model

    def run(self, /, *inputs: Any, **named: Any) -> Outputs:
        """Runs the model. Inputs go by position, by keyword, or in one mapping with any keys.

        An array of the input's type in C order is borrowed, from NumPy or through DLPack. Anything
        else is converted: numbers may be rounded to a float type, and must fit any other exactly.
        """
        free = self._free
        if len(inputs) == 1 and type(inputs[0]) is ndarray and free and not named:
            keyed: dict[Any, Any] = {free[0]: inputs[0]}
        elif len(inputs) == 1 and type(inputs[0]) is dict and not named:
            keyed = inputs[0]
        else:
            keyed = by_key(inputs, named, free, self._model.inputs) if inputs else named
        return Outputs(self._outputs, self._engine.run(keyed))

    def reserve(self, max_rows: int) -> None:
        """Compiles and allocates now for any run of up to `max_rows` rows."""
        self._engine.reserve(unsigned(max_rows, "the number of rows"))

    def reserve_sizes(self, bounds: Mapping[Any, int] | None = None, /, **named: int) -> None:
        """Compiles and allocates now for any run within some bounds on the open axes.

        A key is the model's name for an axis, or an input's key and an axis, such as `("x", 1)`.
        """

        def axes(key: str | tuple[Key, int]) -> str | tuple[int, int]:
            if isinstance(key, str):
                return key
            input, axis = key
            return self._model._inputs[input], unsigned(axis, "an axis")

        merged = {**(bounds or {}), **named}
        self._engine.reserve_sizes([(axes(k), unsigned(n, "a bound")) for k, n in merged.items()])

    def feed_back(self, output: Key, input: Key) -> None:
        """Has each run's `output` become the next run's `input`, which runs then leave out.

        It starts as its default or as zeros, or empty if its length is open. A run that fails
        leaves it as it was.
        """
        source, target = self._model._outputs[output], self._model._inputs[input]
        self._engine.feed_back(source, target)
        self._feeders[target] = source
        self._free = tuple(port for port in self._free if port.position != target)

    def state(self, input: Key) -> Array | None:
        """A copy of what the next run will feed an input or a variable, or `None` if it is new."""
        return self._engine.state(self._model._inputs[input])

    def set_state(self, input: Key, value: Any) -> None:
        """Sets what the next run will feed an input or a variable."""
        self._engine.set_state(self._model._inputs[input], value)

    def reset_state(self) -> None:
        """Has every state and variable start again. The random streams go on."""
        self._engine.reset_state()

    def truncate_state(self, length: int) -> None:
        """Cuts each state that grows, such as a key-value cache, back to its first items."""
        self._engine.truncate_state(unsigned(length, "a length"))

    @property
    def seed(self) -> int:
        """Chooses the random numbers that the model draws."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        seed = unsigned(seed, "a seed")
        self._engine.set_seed(seed)
        self._seed = seed

    @property
    def step(self) -> int:
        """The step of the default streams: how many runs have finished, unless it has been set."""
        return self._engine.step()

    @step.setter
    def step(self, step: int) -> None:
        self._engine.set_step(unsigned(step, "a step"))

    @property
    def streams(self) -> tuple[Stream, ...]:
        """A random stream for each row. With none, each row's stream is its index, at `step`."""
        return tuple(Stream(*stream) for stream in self._engine.streams())

    @streams.setter
    def streams(self, streams: Iterable[tuple[int, int]]) -> None:
        checked = [(unsigned(id, "an id"), unsigned(step, "a step")) for id, step in streams]
        self._engine.set_streams(checked)

    def __repr__(self) -> str:
        return f"Session({self._model!r})"

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _engine=self._engine.copy(), _feeders=dict(self._feeders))
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> State:
        inputs, outputs = self._model._inputs, self._model._outputs
        stateful = [*self._feeders, *(port.position for port in self._model.variables)]
        return versioned(
            model=self._model,
            outputs=[outputs.plain_key(port.position) for port in self._outputs.ports],
            feed_back=[
                (outputs.plain_key(o), inputs.plain_key(i)) for i, o in self._feeders.items()
            ],
            # Variables are listed in order, since they may have no names.
            states=[self._engine.state(position) for position in stateful],
            seed=self.seed,
            step=self.step,
            streams=self._engine.streams(),
        )

    def __setstate__(self, state: State) -> None:
        check_version(state)
        Session.__init__(self, state["model"], outputs=state.get("outputs"), seed=state["seed"])
        for output, input in state["feed_back"]:
            self.feed_back(output, input)
        stateful = [*self._feeders, *(port.position for port in self._model.variables)]
        for position, value in zip(stateful, state["states"], strict=True):
            if value is not None:
                self._engine.set_state(position, value)
        self.step, self.streams = state["step"], state["streams"]
