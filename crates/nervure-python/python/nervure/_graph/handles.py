"""The tensors and operators of a graph. Each also names the same one in later copies of it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from nervure import _native
from nervure._arrays import TYPES, Array, numpy_type
from nervure._ports import Shape, type_text

if TYPE_CHECKING:
    from nervure._graph.graph import Graph


@dataclass(frozen=True, repr=False)
class Tensor:
    """A tensor of a `Graph`. The operators `+`, `-`, `*`, `/` and `@` add to that graph."""

    graph: "Graph" = field(compare=False)
    _id: _native.TensorId

    # This has `array * tensor` call `__rmul__`.
    __array_ufunc__ = None

    def _facts(self) -> "_native.TensorFacts":
        return self.graph._engine.describe_tensor(self._id)

    @property
    def names(self) -> tuple[str, ...]:
        """What it is called."""
        return tuple(dict.fromkeys(self._facts()["names"]))

    @property
    def name(self) -> str | None:
        """Its first name, if it has one."""
        return next(iter(self.names), None)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of its elements, if that is known."""
        code = self._facts()["dtype"]
        return numpy_type(code) if code in TYPES else None

    @property
    def shape(self) -> Shape | None:
        """Each axis's size, or its name or `None` if it is open. Even the rank may be unknown."""
        shape = self._facts()["shape"]
        return None if shape is None else tuple(shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is a constant, deferred or not."""
        return self._facts()["is_constant"]

    def value(self) -> Array:
        """A copy of a constant's value. If it is deferred, this calls its maker."""
        return self.graph._engine.value(self._id)

    @property
    def producer(self) -> "Operator | None":
        """The operator that writes it."""
        id = self._facts()["producer"]
        return None if id is None else Operator(self.graph, id)

    @property
    def readers(self) -> list["Operator"]:
        """The operators that read it."""
        return [Operator(self.graph, id) for id in dict.fromkeys(self._facts()["readers"])]

    def __repr__(self) -> str:
        name = "" if self.name is None else f" `{self.name}`"
        return f"<tensor{name}: {type_text(self._facts()['dtype'], self.shape)}>"

    def __add__(self, other: Any) -> "Tensor":
        return self.graph.add(self, other)

    def __radd__(self, other: Any) -> "Tensor":
        return self.graph.add(other, self)

    def __sub__(self, other: Any) -> "Tensor":
        return self.graph.sub(self, other)

    def __rsub__(self, other: Any) -> "Tensor":
        return self.graph.sub(other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return self.graph.mul(self, other)

    def __rmul__(self, other: Any) -> "Tensor":
        return self.graph.mul(other, self)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.graph.div(self, other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.graph.div(other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.graph.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return self.graph.matmul(other, self)

    def __neg__(self) -> "Tensor":
        return self.graph.op("Neg", self)


@dataclass(frozen=True, repr=False)
class Operator:
    """An operator of a `Graph`."""

    graph: "Graph" = field(compare=False)
    _id: _native.OpId

    def _facts(self) -> "_native.OperatorFacts":
        return self.graph._engine.describe_operator(self._id)

    @property
    def type(self) -> str:
        """Such as `Gemm` or `ai.onnx.ml.Scaler`."""
        return self._facts()["type_name"]

    @property
    def name(self) -> str | None:
        """The name of its node in the file, if it had one."""
        return self._facts()["name"]

    @property
    def inputs(self) -> list[Tensor | None]:
        """What it reads. An optional input may be left out."""
        return [None if id is None else Tensor(self.graph, id) for id in self._facts()["inputs"]]

    @property
    def outputs(self) -> list[Tensor | None]:
        """What it writes. An optional output may be left out."""
        return [None if id is None else Tensor(self.graph, id) for id in self._facts()["outputs"]]

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of its attributes, as the file or the builder gave them."""
        return self.graph._engine.attributes(self._id)

    def __repr__(self) -> str:
        return f"<operator {self._facts()['title']}>"
