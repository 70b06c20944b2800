"""A model that can be changed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from nervure import _native
from nervure._arrays import code_of
from nervure._errors import InputError, signed, unsigned
from nervure._graph.attributes import listed
from nervure._graph.constant import engine_constant
from nervure._graph.handles import Operator, Tensor
from nervure._graph.table import engine_table
from nervure._model import Model
from nervure._options import Options, merged
from nervure._pickling import State, check_version, versioned
from nervure._source import PathOrBytes, StrPath


class Saved(NamedTuple):
    """What a save did with a model's weights."""

    data_file: Path | None
    """The file that holds them, or `None` if they are in the model's file."""
    left_over: list[Path]
    """The data files that the model which was replaced used, and this one doesn't."""


class Graph:
    """A model to build, edit, save or compile. It has the methods of Rust's `Builder` and `Saver`.

    Each step infers types at once, and one that fails changes no result. Wherever an operator
    takes a tensor, it also takes an array, a number or a `Constant`.
    """

    def __init__(self, name: str = "model") -> None:
        """Starts an empty model."""
        self._engine = _native.Graph(name)

    @classmethod
    def _of(cls, engine: _native.Graph) -> Self:
        graph = cls.__new__(cls)
        graph._engine = engine
        return graph

    @classmethod
    def read(cls, source: PathOrBytes, options: Options | None = None, **changes: Any) -> Self:
        """Reads an ONNX or TFLite model from a path or from bytes. It needn't be one that can run.

        Large weights stay in the file until they are needed, so that mustn't be rewritten first.
        """
        options = merged(options, changes)
        if isinstance(source, bytes | bytearray | memoryview):
            return cls._of(_native.Graph.read_bytes(bytes(source), [], options))
        return cls._of(_native.Graph.read(source, options))

    def compile(self, options: Options | None = None, **changes: Any) -> Model:
        """Makes a model of the graph as it is now. Any field of `Options` may be a keyword."""
        # A signature was chosen when the graph was read.
        options = replace(merged(options, changes), entry_point=None)
        graph = self._engine.copy()
        return Model(graph.compile(options), graph, options)

    def save(self, path: StrPath, *, external_data: bool = False, optimize: bool = False) -> Saved:
        """Writes standard ONNX. If that fails, a model that was there stays as it was.

        `external_data` puts the weights in a file beside it, as is always done past 2 GiB.
        `optimize` first folds constants, and drops identities and repeats.
        """
        return Saved(*self._engine.save(path, external_data, optimize))

    def to_bytes(self, *, optimize: bool = False) -> bytes:
        """The bytes of one ONNX file that holds everything."""
        return self._engine.to_bytes(optimize)

    def copy(self) -> Self:
        """A copy that shares the constants. This graph's tensors and operators hold in it too."""
        return self._of(self._engine.copy())

    def extract(self, operators: Iterable[Operator]) -> Self:
        """Cuts some operators out as a model. What they read from outside becomes its inputs."""
        return self._of(self._engine.extract([operator._id for operator in operators]))

    # Reading.

    def tensor(self, name: str) -> Tensor:
        """Finds a tensor by name. The names of inputs and outputs take priority."""
        return Tensor(self, self._engine.tensor(name))

    @property
    def inputs(self) -> list[Tensor]:
        """The inputs, in order."""
        return self._tensors(self._engine.inputs())

    @property
    def outputs(self) -> list[Tensor]:
        """The outputs, in order."""
        return self._tensors(self._engine.outputs())

    @property
    def operators(self) -> list[Operator]:
        """The operators of the main subgraph, each after those whose results it reads."""
        return [Operator(self, id) for id in self._engine.operators()]

    # Building.

    def input(self, name: str, dtype: DTypeLike, shape: Iterable[int | str | None]) -> Tensor:
        """Adds an input after the others. An open axis is given as a name, or as `None`."""
        axes = [
            size if size is None or isinstance(size, str) else unsigned(size, "a fixed size")
            for size in shape
        ]
        return Tensor(self, self._engine.input(name, code_of(dtype), axes))

    def output(self, name: str | None, tensor: Tensor) -> None:
        """Makes any tensor an output, after the others."""
        self._engine.output(name, self._operand(tensor))

    def constant(self, name: str | None, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Adds a copy of an array, or a deferred `Constant`. Python's floats become float32."""
        constant = engine_constant(value, None if dtype is None else code_of(dtype))
        return Tensor(self, self._engine.constant(name, constant))

    def op(self, type: str, /, *inputs: Any, **attributes: Any) -> Tensor:
        """Adds any operator that has one output, in the form of the newest ONNX opset.

        An optional input is left out with `None`. A float attribute needs a float, such as `2.0`.
        """
        return self.op_with_outputs(type, 1, *inputs, **attributes)[0]

    def op_with_outputs(
        self, type: str, outputs: int, /, *inputs: Any, **attributes: Any
    ) -> list[Tensor]:
        """Adds an operator that has any number of outputs. See `op`."""
        ids = [None if value is None else self._operand(value) for value in inputs]
        count = unsigned(outputs, "the number of outputs")
        return self._tensors(self._engine.op(type, listed(attributes), ids, count))

    def add(self, a: Any, b: Any) -> Tensor:
        """`a + b`. In all arithmetic, an array or a number takes the tensor's type."""
        return self.op("Add", *self._alike(a, b))

    def sub(self, a: Any, b: Any) -> Tensor:
        """`a - b`."""
        return self.op("Sub", *self._alike(a, b))

    def mul(self, a: Any, b: Any) -> Tensor:
        """`a * b`."""
        return self.op("Mul", *self._alike(a, b))

    def div(self, a: Any, b: Any) -> Tensor:
        """`a / b`, which for integers rounds toward zero."""
        return self.op("Div", *self._alike(a, b))

    def matmul(self, a: Any, b: Any) -> Tensor:
        """The matrix product of `a` and `b`."""
        return self.op("MatMul", *self._alike(a, b))

    def clip(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        """`x`, kept between two numbers or arrays."""
        x, min, max = self._alike(x, min, max)
        if all(bound is None or bound.shape == () for bound in (min, max)):
            return self.op("Clip", x, min, max)
        # ONNX's `Clip` takes only scalars.
        x = x if min is None else self.op("Max", x, min)
        return x if max is None else self.op("Min", x, max)

    def relu(self, x: Tensor) -> Tensor:
        """`max(x, 0)`."""
        return self.op("Relu", x)

    def tanh(self, x: Tensor) -> Tensor:
        """The hyperbolic tangent."""
        return self.op("Tanh", x)

    def sigmoid(self, x: Tensor) -> Tensor:
        """The logistic function."""
        return self.op("Sigmoid", x)

    def exp(self, x: Tensor) -> Tensor:
        """The exponential."""
        return self.op("Exp", x)

    def sqrt(self, x: Tensor) -> Tensor:
        """The square root."""
        return self.op("Sqrt", x)

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        """Probabilities along an axis."""
        return self.op("Softmax", x, axis=axis)

    def argmax(self, x: Tensor, axis: int = -1) -> Tensor:
        """The position of the largest element along an axis, which is dropped."""
        return self.op("ArgMax", x, axis=axis, keepdims=False)

    def gather(self, table: Any, indices: Any, axis: int = 0) -> Tensor:
        """The entries of `table` along an axis that `indices` name."""
        return self.op("Gather", table, indices, axis=axis)

    def concat(self, parts: Iterable[Any], axis: int) -> Tensor:
        """Tensors joined along an axis."""
        return self.op("Concat", *self._alike(*parts), axis=axis)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """`x` with its axis `order[i]` as axis `i`."""
        return self.op("Transpose", x, perm=list(order))

    def cast(self, x: Tensor, to: DTypeLike) -> Tensor:
        """`x` with elements of another type."""
        return self.op("Cast", x, to=code_of(to))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """`x` in another shape. A 0 keeps that axis's size, and one -1 is worked out."""
        return self.op("Reshape", x, self.constant(None, shape, np.int64))

    def remap(
        self,
        ids: Tensor,
        table: Mapping[int, int],
        column: int | None = None,
        *,
        default: int | None = None,
    ) -> Tensor:
        """Looks up ids in a `dict` or a `RemapTable`, as `RemapTable.remap` does."""
        column = None if column is None else signed(column, "the column")
        return Tensor(self, self._engine.remap(ids._id, engine_table(table, default), column))

    def sample(
        self,
        logits: Tensor | str,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
    ) -> Tensor:
        """Draws a token for each row of logits, after the last step if they have three axes.

        A temperature of 0 always chooses the likeliest. If the logits are then removed from the
        outputs, only those of the last step are computed.
        """
        top_k = None if top_k is None else unsigned(top_k, "`top_k`")
        return Tensor(self, self._engine.sample(self._existing(logits), temperature, top_k, top_p))

    # Editing. A tensor that the graph has already may be given by its name.

    def replace(self, old: Tensor | str, new: Tensor | str) -> None:
        """Has whatever reads `old`, outputs included, read `new` instead.

        The operators that compute `new` keep reading `old`, so this is also how to insert some.
        """
        self._engine.replace(self._existing(old), self._existing(new))

    def replace_operator(self, operator: Operator, type: str, /, **attributes: Any) -> list[Tensor]:
        """Puts another operator in one's place, with the same inputs, and returns its outputs."""
        return self._tensors(self._engine.replace_operator(operator._id, type, listed(attributes)))

    def remove(self, operator: Operator) -> None:
        """Removes an operator. Whatever read its first output reads its first input instead."""
        self._engine.remove(operator._id)

    def remove_input(self, name: str) -> None:
        """Removes an input that nothing reads. One that has a default becomes that constant."""
        self._engine.remove_input(name)

    def remove_output(self, name: str) -> None:
        """Removes an output. What only it needed is no longer computed or saved."""
        self._engine.remove_output(name)

    def rename(self, old: str, new: str) -> None:
        """Renames an input, an output or an inner tensor."""
        self._engine.rename(old, new)

    def set_constant(self, tensor: Tensor | str, value: Any) -> None:
        """Gives a constant another value of its type. Compiling redoes only what depends on it."""
        id = self._existing(tensor)
        code = self._engine.describe_tensor(id)["dtype"]
        self._engine.set_constant(id, engine_constant(value, code))

    def set_table(
        self, remap: Operator | Tensor, table: Mapping[int, int], *, default: int | None = None
    ) -> None:
        """Gives a remap, which is named by its operator or its result, another table."""
        operator = Tensor(self, remap._id).producer if isinstance(remap, Tensor) else remap
        if operator is None:
            raise InputError(f"{remap} isn't the result of a remap")
        self._engine.set_table(operator._id, engine_table(table, default))

    def defer(self, tensor: Tensor | str) -> None:
        """Makes a tensor that is computed from constants alone a deferred constant."""
        self._engine.defer(self._existing(tensor))

    def inline(self, other: "Graph", inputs: Iterable[Any]) -> list[Tensor]:
        """Adds a copy of another model that reads `inputs`, and returns its outputs."""
        return self._tensors(self._engine.inline(other._engine, list(map(self._operand, inputs))))

    def chain(self, following: "Graph") -> None:
        """Feeds this model's outputs, in order, to another one, whose outputs take their place."""
        self._engine.chain(following._engine)

    def _tensors(self, ids: list[_native.TensorId]) -> list[Tensor]:
        return [Tensor(self, id) for id in ids]

    def _existing(self, tensor: Tensor | str) -> _native.TensorId:
        return self._engine.tensor(tensor) if isinstance(tensor, str) else tensor._id

    def _operand(self, value: Any) -> _native.TensorId:
        return (value if isinstance(value, Tensor) else self.constant(None, value))._id

    def _alike(self, *values: Any) -> list[Any]:
        """Makes constants of the values that aren't tensors, with the type of the first that is."""
        dtype = next((value.dtype for value in values if isinstance(value, Tensor)), None)
        return [
            value if isinstance(value, Tensor | None) else self.constant(None, value, dtype)
            for value in values
        ]

    def __str__(self) -> str:
        return self._engine.text()

    def __repr__(self) -> str:
        return f"Graph(inputs={self.inputs}, outputs={self.outputs})"

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __getstate__(self) -> State:
        return versioned(model=self.to_bytes())

    def __setstate__(self, state: State) -> None:
        check_version(state)
        self._engine = _native.Graph.read_bytes(state["model"], [], Options())
