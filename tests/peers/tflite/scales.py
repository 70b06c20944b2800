"""Quantised models whose tensors' scales are far apart, or whose sums are long."""

from typing import Any

from tflite.build import Coding, Graph, Tensor
from tflite.cases import case

# The codings of two inputs and of a result.
CODINGS: dict[str, list[Coding]] = {
    "i1": [(0.05, 20), (0.011, -90), (0.017, -50)],
    "u1": [(0.05, 140), (0.011, 30), (0.017, 70)],
    "i2": [(2e-4, 0), (7e-5, 0), (1.3e-4, 0)],
}


def operands(g: Graph, dtype: str, shape: list[int]) -> tuple[Tensor, Tensor, Coding]:
    first, second, result = CODINGS[dtype]
    return g.input(shape, dtype, first), g.input(shape, dtype, second), result


@case(codes=1, dtype=CODINGS)
def arithmetic_across_scales(g: Graph, dtype: str) -> list[Tensor]:
    a, b, coding = operands(g, dtype, [1, 40, 40, 4])
    return [
        *(g.op(name, [a, b], coding=coding) for name in ("ADD:Add", "SUB:Sub", "MUL:Mul")),
        *(g.op(name, [a], coding=coding) for name in ("RELU", "RELU6")),
        *(g.op(name, [a, [3]], coding=coding) for name in ("MEAN:Reducer", "SUM:Reducer")),
    ]


@case(codes=1, dtype=("i1", "u1"))
def long_sums(g: Graph, dtype: str) -> list[Tensor]:
    x, _, (_, zero, *_) = operands(g, dtype, [1, 200, 200, 4])
    return [
        g.op("MEAN:Reducer", [x, [1, 2]], coding=(0.01, zero), keepDims=True),
        g.op("SUM:Reducer", [x, [1, 2]], coding=(900.0, zero)),
    ]


@case(dtype=CODINGS)
def choosing_across_scales(g: Graph, dtype: str) -> list[Tensor]:
    """LiteRT compares and copies the codes as they are."""
    a, b, coding = operands(g, dtype, [1, 6, 6, 4])
    results = [g.op(name, [a, b], coding=coding) for name in ("MAXIMUM", "MINIMUM")]
    if dtype == "i2":
        results.append(g.op("CONCATENATION:Concatenation", [a, b], coding=coding, axis=1))
    return results


@case(codes=1, dtype=CODINGS, activation=("NONE", "RELU"))
def pools_across_scales(g: Graph, dtype: str, activation: str) -> list[Tensor]:
    x, _, coding = operands(g, dtype, [1, 8, 8, 4])
    options: dict[str, Any] = {"filterHeight": 3, "filterWidth": 2, "strideH": 1, "strideW": 2}
    options |= {"padding": "SAME", "fusedActivationFunction": activation}
    return [
        g.op(f"{it}_POOL_2D:Pool2D", [x], coding=coding, **options) for it in ("AVERAGE", "MAX")
    ]


@case(codes=1, dtype=CODINGS)
def resizing_across_scales(g: Graph, dtype: str) -> Tensor:
    x, _, coding = operands(g, dtype, [1, 4, 4, 3])
    return g.op("RESIZE_BILINEAR:ResizeBilinear", [x, [8, 16]], coding=coding)
