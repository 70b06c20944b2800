"""Builds TFLite files, with seeded weights and inputs."""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = Sequence[int]
# A scale, or one for each channel; a zero point; and the axis of the channels.
Coding = tuple[Any, int] | tuple[Any, int, int]

# How many runs each model gets, one after another, so that its state is checked too.
STEPS = 4

TYPES = {"f4": "FLOAT32", "f2": "FLOAT16", "f8": "FLOAT64", "b1": "BOOL", "U": "STRING"}
TYPES |= {"c8": "COMPLEX64"}
TYPES |= {
    f"{kind}{size}": f"{prefix}INT{8 * size}"
    for kind, prefix in (("i", ""), ("u", "U"))
    for size in (1, 2, 4, 8)
}
CHOICES = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}


@dataclass(frozen=True)
class Tensor:
    index: int
    dtype: str
    coding: Coding | None


def encode(value: Array) -> bytes:
    if value.dtype.kind != "U":
        return value.tobytes()
    strings = [str(text).encode() for text in value.ravel()]
    offsets = np.cumsum([4 * len(strings) + 8, *map(len, strings)])
    return struct.pack(f"<{len(strings) + 2}i", len(strings), *offsets) + b"".join(strings)


def option(name: str, value: Any) -> Any:
    if isinstance(value, str) and name in CHOICES:
        return getattr(CHOICES[name], value)
    return getattr(schema.TensorType, TYPES[value]) if name.endswith(("Type", "Dtype")) else value


class Graph:
    """One subgraph. An operator's results get their shapes later, from LiteRT."""

    def __init__(self, model: "Model") -> None:
        self.model, self.random = model, model.random
        self.index = len(model.stored.subgraphs)
        self.stored = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.stored.subgraphs.append(self.stored)

    def tensor(self, shape: Shape, dtype: str = "f4", coding: Coding | None = None) -> Tensor:
        index = len(self.stored.tensors)
        stored = schema.TensorT(shape=list(shape), name=f"t{self.index}_{index}")
        stored.type = getattr(schema.TensorType, TYPES.get(dtype, dtype))
        if coding:
            scales = np.atleast_1d(coding[0]).tolist()
            stored.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[coding[1]] * len(scales)
            )
            stored.quantization.quantizedDimension = coding[2] if len(coding) == 3 else 0
        self.stored.tensors.append(stored)
        return Tensor(index, dtype, coding)

    def noise(self, shape: Shape, dtype: str, low: float = -2, high: float = 2) -> Array:
        """Integers of up to 16 bits span their type, and wider ones are ten times the floats."""
        if dtype in ("i1", "u1", "i2"):
            limits = np.iinfo(np.dtype(dtype).name)
            return self.random.integers(limits.min + 1, limits.max + 1, shape).astype(dtype)
        values = self.random.uniform(low, high, shape)
        return np.asarray(values > 0 if dtype == "b1" else values * (1, 10)[dtype[0] != "f"], dtype)

    def parameter(self, shape: Shape, dtype: str = "f4", coding: Coding | None = None) -> Tensor:
        tensor = self.tensor(shape, dtype, coding)
        self.stored.inputs.append(tensor.index)
        return tensor

    def given(self, steps: Array, coding: Coding | None = None) -> Tensor:
        """An input that takes each of `steps` in turn, round and round."""
        dtype = "U" if steps.dtype.kind == "U" else steps.dtype.str[1:]
        tensor = self.parameter(steps.shape[1:], dtype, coding)
        name = self.stored.tensors[tensor.index].name
        self.model.inputs[name] = steps[np.arange(STEPS) % len(steps)]
        return tensor

    def input(
        self, shape: Shape, dtype: str = "f4", coding: Coding | None = None, low: float = -2
    ) -> Tensor:
        return self.given(self.noise([STEPS, *shape], dtype, low), coding)

    def constant(self, value: Any, dtype: str = "i4", coding: Coding | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        return self.filled(self.tensor(array.shape, dtype, coding), encode(array))

    def filled(self, tensor: Tensor, data: bytes) -> Tensor:
        self.stored.tensors[tensor.index].buffer = len(self.model.stored.buffers)
        self.model.stored.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return tensor

    def weights(self, shape: Shape, dtype: str = "f4", coding: Coding | None = None) -> Tensor:
        return self.constant(self.noise(shape, dtype, -0.5, 0.5), dtype, coding)

    def variable(self, shape: Shape, dtype: str = "f4", coding: Coding | None = None) -> Tensor:
        tensor = self.tensor(shape, dtype, coding)
        self.stored.tensors[tensor.index].isVariable = True
        return tensor

    def ops(
        self, name: str, inputs: Sequence[Any], outputs: Sequence[Tensor], **options: Any
    ) -> Any:
        """`name` may end with a colon and its table of options. A plain value is a constant."""
        name, _, table = name.partition(":")
        operator = schema.OperatorT(opcodeIndex=self.model.code(name))
        operands = [
            it if it is None or isinstance(it, Tensor) else self.constant(it) for it in inputs
        ]
        operator.inputs = [-1 if it is None else it.index for it in operands]
        operator.outputs = [it.index for it in outputs]
        if table:
            fields = {key: option(key, value) for key, value in options.items()}
            union = "builtinOptions2" if name.startswith("STABLEHLO") else "builtinOptions"
            tags = schema.BuiltinOptions2 if name.startswith("STABLEHLO") else schema.BuiltinOptions
            setattr(operator, union, getattr(schema, f"{table}OptionsT")(**fields))
            setattr(operator, f"{union}Type", getattr(tags, f"{table}Options"))
        self.stored.operators.append(operator)
        return operator

    def op(
        self,
        name: str,
        inputs: Sequence[Any],
        dtype: str | None = None,
        coding: Coding | None = None,
        shape: Shape = (),
        **options: Any,
    ) -> Tensor:
        """An operator with one result, which is like its first tensor unless that is given."""
        first = next((it for it in inputs if isinstance(it, Tensor)), Tensor(0, "f4", None))
        result = self.tensor(
            shape, dtype or first.dtype, coding or (None if dtype else first.coding)
        )
        self.ops(name, inputs, [result], **options)
        return result

    def give(self, results: Tensor | Sequence[Tensor]) -> int:
        self.stored.outputs = [
            it.index for it in ([results] if isinstance(results, Tensor) else results)
        ]
        return self.index

    def subgraph(self, fill: "Recipe") -> int:
        graph = Graph(self.model)
        return graph.give(fill(graph))


Recipe = Callable[[Graph], Tensor | Sequence[Tensor]]


class Model:
    def __init__(self, name: str, fill: Recipe) -> None:
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.stored = schema.ModelT(version=3, operatorCodes=[], subgraphs=[])
        self.stored.buffers = [schema.BufferT()]
        self.operators: list[str] = []
        self.inputs: dict[str, Array] = {}
        self.main = Graph(self)
        self.main.give(fill(self.main))

    def code(self, name: str) -> int:
        if name not in self.operators:
            number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
            code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
            # Its first version was withdrawn.
            code.version = 2 if name == "BROADCAST_TO" else 1
            code.customCode = name if number == schema.BuiltinOperator.CUSTOM else None
            self.stored.operatorCodes.append(code)
            self.operators.append(name)
        return self.operators.index(name)

    def encoded(self, *, with_defaults: bool = False) -> bytes:
        """A field that has its default value is left out, unless `with_defaults` is set."""
        builder = flatbuffers.Builder()
        builder.ForceDefaults(with_defaults)
        builder.Finish(self.stored.Pack(builder), b"TFL3")
        return bytes(builder.Output())
