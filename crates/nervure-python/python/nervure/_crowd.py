"""One model for the many agents of a vector environment."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nervure import _native
from nervure._arrays import Array, code_of, convert
from nervure._errors import Error, InputError, unsigned
from nervure._outputs import Outputs
from nervure._pickling import State, check_version, versioned
from nervure._ports import Key, Port, by_key, type_text
from nervure._session import Stream

if TYPE_CHECKING:
    from nervure._model import Model

_IDS, _MASK = code_of(np.uint64), code_of(np.bool_)


class AgentError(InputError):
    """The model refused some agents' inputs. Their states are as they were; the others decided."""

    errors: dict[int, Error]
    """The error of each agent that failed, by its id."""
    outputs: Outputs
    """The call's outputs, with zeros in the rows of those agents."""


class Crowd:
    """Runs one model for many agents, and keeps each one's recurrent state and random stream.

    An agent has the bits that it has in a game's crowd, whichever others are in a call. A model
    that was exported for a batch of 1 is batched anyway. A crowd serves one thread at a time.
    """

    def __init__(
        self,
        model: "Model",
        *,
        outputs: Iterable[Key] | None = None,
        state: Mapping[Any, Key] | None = None,
        constants: Mapping[Any, Any] | None = None,
        seed: int = 0,
    ) -> None:
        """`state` maps outputs to the inputs that they feed, which start as zeros.

        Only `outputs` are computed, which by default are all that aren't fed back. `constants` are
        inputs that are the same for every agent, in the shape that one agent would give.
        """
        self._seed = unsigned(seed, "a seed")
        self._wiring = _Wiring(model, outputs, state or {}, constants or {})
        self._engine = _native.Crowd()
        # The position and the row shape of each input that the engine is wired for.
        self._layout: list[tuple[int, tuple[int, ...]]] | None = None

    @property
    def model(self) -> "Model":
        """The model that decides. After another is set, agents keep each state that still fits."""
        return self._wiring.model

    @model.setter
    def model(self, model: "Model") -> None:
        wiring, layout = _Wiring(model, **self._wiring.by_name()), self._layout
        if layout is not None:
            key = self.model._inputs.plain_key
            self._wire(wiring, wiring.arrays({key(at): np.zeros((0, *row)) for at, row in layout}))
        self._wiring = wiring

    def _wire(self, wiring: "_Wiring", arrays: dict[Port, Array]) -> None:
        wiring.apply(self._engine, arrays, self._seed)
        self._layout = _layout_of(arrays)

    def run(self, /, *inputs: Any, ids: Any = None, reset: Any = None, **named: Any) -> Outputs:
        """Has some agents decide. Inputs are given as to `Session.run`, with a row for each agent.

        `ids` says whose each row is, and is 0, 1, 2… by default. A new id makes a new agent, and
        agents that are left out wait. Where the mask `reset` is true, the agent's state starts
        again before it decides. Its random stream goes on, so each episode draws other numbers.
        """
        wiring = self._wiring
        arrays = wiring.arrays(by_key(inputs, named, wiring.free, wiring.free))
        if ids is None and not arrays:
            raise InputError("with no inputs, `ids` must say which agents decide")
        if ids is None:
            ids = np.arange(len(next(iter(arrays.values()))), dtype=np.uint64)
        ids = convert(ids, _IDS, "`ids`")
        reset = None if reset is None else convert(reset, _MASK, "`reset`")
        if ids.ndim != 1 or (reset is not None and reset.shape != ids.shape):
            raise InputError("`ids` and `reset` must each have one element for each agent")
        for port, array in arrays.items():
            if len(array) != len(ids):
                raise InputError(f"{port} has {len(array)} rows, but there are {len(ids)} agents")

        if _layout_of(arrays) != self._layout:
            self._wire(wiring, arrays)
        values, failures = self._engine.run(ids, reset, list(arrays.values()))
        outputs = Outputs(wiring.outputs, values)
        if failures:
            raise _agent_error({int(ids[row]): error for row, error in failures}, outputs)
        return outputs

    @property
    def ids(self) -> list[int]:
        """The ids of its agents, in rising order."""
        return self._engine.ids()

    def __contains__(self, id: int) -> bool:
        return 0 <= id < 1 << 64 and self._engine.contains(id)

    def reset(self, ids: Iterable[int] | None = None) -> None:
        """Has the states of some agents, or of all, start again. Their random streams go on."""
        self._engine.reset(self._checked(ids))

    def remove(self, ids: Iterable[int] | None = None) -> None:
        """Forgets some agents, or all. An id that comes again starts from its first step."""
        self._engine.remove(self._checked(ids))

    def _checked(self, ids: Iterable[int] | None) -> list[int]:
        listed = self.ids if ids is None else list(ids)
        # Python would take a mask for the ids 0 and 1.
        if any(isinstance(id, bool | np.bool_) for id in listed):
            raise InputError("this takes agents' ids, not a mask")
        return [unsigned(id, "an id") for id in listed]

    def stream(self, id: int) -> Stream:
        """An agent's random stream: its id, and how many decisions it has had."""
        return Stream(int(id), self._engine.step(unsigned(id, "an id")))

    def state(self, id: int) -> bytes:
        """An agent's states as Rust's `Agent::state` gives them. A new agent's are empty."""
        return self._engine.state(unsigned(id, "an id"))

    def save_agent(self, id: int) -> bytes:
        """An agent as bytes, which another crowd or a game's `Agent::from_bytes` can load."""
        return self._engine.save_agent(unsigned(id, "an id"))

    def load_agent(self, saved: bytes) -> int:
        """Adds or replaces an agent that was saved here or in a game, and returns its id."""
        return self._engine.load_agent(saved, False)

    def __repr__(self) -> str:
        return f"<Crowd of {len(self.ids)} agents for {self.model!r}>"

    def __getstate__(self) -> State:
        agents = [self._engine.save_agent(id) for id in self.ids]
        return versioned(model=self.model, seed=self._seed, agents=agents, **self._wiring.by_name())

    def __setstate__(self, state: State) -> None:
        check_version(state)
        wiring = {name: state[name] for name in ("outputs", "state", "constants", "seed")}
        Crowd.__init__(self, state["model"], **wiring)
        for agent in state["agents"]:
            # A model that was built has been saved and read since, which may change its hash.
            self._engine.load_agent(agent, True)


def _layout_of(arrays: dict[Port, Array]) -> list[tuple[int, tuple[int, ...]]]:
    return [(port.position, array.shape[1:]) for port, array in arrays.items()]


def _agent_error(errors: dict[int, Error], outputs: Outputs) -> AgentError:
    id, first = next(iter(errors.items()))
    others = f" ({len(errors) - 1} more failed)" if len(errors) > 1 else ""
    error = AgentError(f"agent {id}: {first}{others}")
    error.errors, error.outputs, error.node, error.port = errors, outputs, first.node, first.port
    return error


class _Wiring:
    """What a crowd does with each port of one model."""

    def __init__(
        self,
        model: "Model",
        outputs: Iterable[Key] | None,
        state: Mapping[Any, Key],
        constants: Mapping[Any, Any],
    ) -> None:
        self.model = model
        self.states = {model.output(output): model.input(input) for output, input in state.items()}
        self.constants = {
            port: _array_for(port, value).copy()
            for port, value in ((model.input(key), value) for key, value in constants.items())
        }
        if outputs is None:
            outputs = [port for port in model.outputs if port not in self.states]
        self.outputs = model._outputs.subset(outputs)
        taken = {*self.states.values(), *self.constants}
        self.free = [port for port in model.inputs if port not in taken]

    def by_name(self) -> dict[str, Any]:
        """Its arguments, with keys that hold for another model too."""

        def input(port: Port) -> str | int:
            return self.model._inputs.plain_key(port.position)

        def output(port: Port) -> str | int:
            return self.model._outputs.plain_key(port.position)

        return {
            "outputs": [output(port) for port in self.outputs.ports],
            "state": {output(source): input(target) for source, target in self.states.items()},
            "constants": {input(port): value for port, value in self.constants.items()},
        }

    def arrays(self, keyed: dict[Key, Any]) -> dict[Port, Array]:
        """A call's inputs as arrays of their ports' types, in the model's order."""
        arrays: dict[Port, Array] = {}
        for key in sorted(keyed, key=self.model._inputs.__getitem__):
            port = self.model.input(key)
            if port in arrays:
                raise InputError(f"{port} is given twice")
            arrays[port] = _array_for(port, keyed[key])
            if arrays[port].ndim == 0:
                raise InputError(f"{port} needs a row for each agent, or to be a constant")
        return arrays

    def apply(self, engine: _native.Crowd, arrays: dict[Port, Array], seed: int) -> None:
        """Compiles the crowd for agents whose rows are shaped as these are."""
        for port in (*self.states.values(), *self.constants):
            if port in arrays:
                raise InputError(f"{port} is a state or a constant, so a call can't give it")
        for port in self.free:
            if port not in arrays:
                raise InputError(f"{port} is missing")
        shapes = {port: _agent_shape(port, array.shape[1:]) for port, array in arrays.items()}
        example = self._try_one_agent(arrays, shapes)
        outputs = []
        for port in self.outputs.ports:
            value = example[port]
            if not isinstance(value, np.ndarray):
                raise InputError(f"{port} isn't a tensor, so it has no row for each agent")
            row = value.shape[1:] if value.shape[:1] == (1,) else value.shape
            outputs.append((port.position, code_of(value.dtype), row))
        engine.wire(
            self.model._engine,
            [(port.position, code_of(arrays[port].dtype), shape) for port, shape in shapes.items()],
            outputs,
            [(output.position, input.position) for output, input in self.states.items()],
            [(port.position, value) for port, value in self.constants.items()],
            seed,
        )

    def _try_one_agent(
        self, arrays: dict[Port, Array], shapes: dict[Port, tuple[int, ...]]
    ) -> Outputs:
        """Runs a session once, since only a run is sure to tell the outputs' shapes."""
        zeros = {
            port: np.zeros(shapes.get(port, _least_shape(port)), port.dtype)
            for port in (*self.model.inputs, *arrays)
        }
        first = {port: rows[0].reshape(shapes[port]) for port, rows in arrays.items() if len(rows)}
        session = self.model.session()
        try:
            return session.run(zeros | first | self.constants)
        except InputError:
            # The first agent may be at fault, and then it alone should fail.
            return session.run(zeros | self.constants)


def _array_for(port: Port, value: object) -> Array:
    if port.dtype is None or port.dtype == object:
        raise InputError(f"{port} doesn't hold numbers, so a crowd can't take it")
    return convert(value, port._code, str(port))


def _least_shape(port: Port) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in port.shape or ()]


def _agent_shape(port: Port, row: Sequence[int]) -> tuple[int, ...]:
    """The shape that an input has for one agent, whose row may differ from that in axes of 1.

    As in the engine, the batch is the first axis that is open or of size 1, and the last open axis
    after it takes any length.
    """
    if port.shape is None:
        raise InputError(f"{port} has no declared shape, so a crowd can't take it")
    shape = _least_shape(port)
    batch = shape.index(1) if 1 in shape else len(shape)
    open = [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]
    if open and open[-1] > batch:
        shape[open[-1]] = max(1, math.prod(row) // max(1, math.prod(shape)))
    if [size for size in shape if size != 1] != [size for size in row if size != 1]:
        needed = type_text(port._code, port.shape)
        raise InputError(f"{port} is {needed}, but each agent's row has shape {list(row)}")
    return tuple(shape)
