"""Models of arithmetic and reductions."""

from typing import Any

import numpy as np

from tflite.build import Graph, Tensor
from tflite.cases import BYTES, CODINGS, case

POSITIVE = ("LOG", "RSQRT", "SQRT")
UNARY = (
    "ABS",
    "ELU",
    "EXP",
    "GELU:Gelu",
    "HARD_SWISH",
    "RELU",
    "RELU6",
    "RELU_0_TO_1",
    "RELU_N1_TO_1",
)
ROUNDING = ("CEIL", "FLOOR", "ROUND", "SIGN")
FUSED = ("ADD:Add", "MUL:Mul", "SUB:Sub")
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
REDUCTIONS = ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")


@case(name=(*UNARY, *POSITIVE, "COS", "LOGISTIC", "NEG", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"))
def unary(g: Graph, name: str) -> Tensor:
    return g.op(name, [g.input([3, 37], low=0.1 if name in POSITIVE else -8)])


@case(name=ROUNDING)
def rounding(g: Graph, name: str) -> Tensor:
    return g.op(name, [g.given(np.arange(-12, 12, dtype="f4").reshape(1, 4, 6) / 4)])


def every_code(g: Graph, dtype: str) -> Tensor:
    return g.given(np.arange(256).astype(dtype).reshape(1, 8, 32), CODINGS[dtype])


@case(codes=1, name=UNARY)
def unary_on_bytes(g: Graph, name: str) -> Tensor:
    return g.op(name, [every_code(g, "i1")], coding=(0.021, -30))


@case(codes=1, name=POSITIVE)
def unary_on_positive_bytes(g: Graph, name: str) -> Tensor:
    x = g.given(np.arange(-120, 128).astype("i1").reshape(1, 8, 31), (0.02, -128))
    return g.op(name, [x], coding=(0.02, 0))


@case(codes=1, dtype=("i1", "u1"))
def squashing_bytes(g: Graph, dtype: str) -> list[Tensor]:
    x, middle = every_code(g, dtype), 128 * (dtype == "u1")
    return [
        g.op("LOGISTIC", [x], coding=(1 / 256, middle - 128)),
        g.op("TANH", [x], coding=(1 / 128, middle)),
        g.op("SOFTMAX:Softmax", [x], coding=(1 / 256, middle - 128), beta=1.0),
        g.op("LOG_SOFTMAX", [x], coding=(1 / 16, middle + 127)),
        g.op("L2_NORMALIZATION:L2Norm", [x], coding=(1 / 128, middle)),
    ]


@case(codes=1, dtype=BYTES)
def leaky(g: Graph, dtype: str) -> list[Tensor]:
    x = g.input([2, 3, 4, 5], dtype, CODINGS.get(dtype))
    slopes = g.weights([1, 1, 5], dtype, x.coding and (0.004, x.coding[1]))
    return [g.op("LEAKY_RELU:LeakyRelu", [x], alpha=0.3), g.op("PRELU", [x, slopes])]


@case()
def with_options(g: Graph) -> list[Tensor]:
    x = g.input([2, 3, 20])
    return [
        g.op("GELU:Gelu", [x], approximate=True),
        g.op("SOFTMAX:Softmax", [x], beta=0.7),
        g.op("LOG_SOFTMAX", [x]),
        g.op("L2_NORMALIZATION:L2Norm", [x]),
        g.op("L2_NORMALIZATION:L2Norm", [g.op("ZEROS_LIKE", [x])]),
        g.op("FAKE_QUANT:FakeQuant", [x], min=-1.1, max=1.5, numBits=5),
        g.op("ADD_N", [x, g.input([2, 3, 20]), x]),
    ]


@case(codes=1, name=FUSED, dtype=(*BYTES, "i2", "i4"), activation=("NONE", "RELU", "RELU_N1_TO_1"))
def fused(g: Graph, name: str, dtype: str, activation: str) -> Tensor:
    coding = CODINGS.get(dtype)
    a, b = g.input([2, 3, 4], dtype, coding), g.input([3, 1], dtype, coding)
    wider = coding and (coding[0] * 1.7, coding[1])
    return g.op(name, [a, b], coding=wider, fusedActivationFunction=activation)


@case(
    name=("DIV:Div", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
    dtype=("f4", "i4"),
)
def binary(g: Graph, name: str, dtype: str) -> Tensor:
    return g.op(name, [g.input([5, 4], dtype, low=-9), g.constant([3, -2, 7, -5], dtype)])


@case(codes=1, name=("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"))
def binary_on_bytes(g: Graph, name: str) -> Tensor:
    return g.op(name, [g.input([5, 4], "i1", CODINGS["i1"]) for _ in range(2)])


@case()
def powers_and_angles(g: Graph) -> list[Tensor]:
    axes = np.array([0.0, -0.0, 1.5, -2.0], "f4")
    y, x = (g.given(it[None]) for it in np.meshgrid(axes, axes))
    return [g.op("POW", [g.input([4, 4], low=0.1), x]), g.op("ATAN2", [y, x])]


@case(name=COMPARISONS, dtype=("f4", "i8", "i1"))
def comparison(g: Graph, name: str, dtype: str) -> Tensor:
    a, b = (
        g.given(g.random.integers(0, 3, it).astype(dtype), CODINGS.get(dtype))
        for it in ([4, 5, 4], [4, 4])
    )
    return g.op(name, [a, b], "b1")


@case()
def logic(g: Graph) -> list[Tensor]:
    a, b, x, y = g.input([3, 3], "b1"), g.input([3], "b1"), g.input([3, 3]), g.input([3, 3])
    return [
        *(g.op(name, [a, b]) for name in ("LOGICAL_AND", "LOGICAL_OR")),
        g.op("LOGICAL_NOT", [a]),
        *(g.op(name, [it, x, y], "f4") for name in ("SELECT", "SELECT_V2") for it in (a, b)),
        *(g.op(f"REDUCE_{name}:Reducer", [a, [1]]) for name in ("ALL", "ANY")),
        g.op("BITWISE_XOR", [g.input([7], "i4"), g.input([7], "i4")]),
    ]


@case(source=("f4", "i4", "i8", "u1", "b1"))
def casts(g: Graph, source: str) -> list[Tensor]:
    x = g.input([3, 5], source, low=-9)
    return [g.op("CAST", [x], dtype) for dtype in ("f4", "i4", "i8", "b1")]


@case(codes=1, dtype=("i1", "u1", "i2"))
def conversions(g: Graph, dtype: str) -> list[Tensor]:
    codes = g.input([3, 9], dtype, CODINGS[dtype])
    return [
        g.op("QUANTIZE", [g.input([3, 9], low=-5)], dtype, CODINGS[dtype]),
        g.op("QUANTIZE", [codes], "i1", (0.04, 5)),
        g.op("DEQUANTIZE", [codes], "f4"),
    ]


@case()
def stored_weights(g: Graph) -> list[Tensor]:
    stored = g.weights([4, 90], "f2"), g.weights([4, 90], "i1", (np.linspace(0.01, 0.1, 90), 0, 1))
    return [g.op("ADD:Add", [g.input([4, 90]), g.op("DEQUANTIZE", [it], "f4")]) for it in stored]


@case(name=REDUCTIONS, axes=([1, 2], -1, [0, -4, 3], []), keeps=(False, True))
def reduction(g: Graph, name: str, axes: Any, keeps: bool) -> Tensor:
    return g.op(f"{name}:Reducer", [g.input([2, 3, 4, 5]), axes], keepDims=keeps)


@case(codes=1, name=("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), dtype=("i1", "u1"))
def reduction_of_bytes(g: Graph, name: str, dtype: str) -> Tensor:
    return g.op(f"{name}:Reducer", [g.input([2, 3, 4, 5], dtype, CODINGS[dtype]), [1, 2]])


@case(name=REDUCTIONS)
def reduction_of_integers(g: Graph, name: str) -> Tensor:
    return g.op(f"{name}:Reducer", [g.input([6, 3], "i4"), [1]])


@case(dtype=BYTES, index=("i4", "i8"))
def extremes(g: Graph, dtype: str, index: str) -> list[Tensor]:
    x = g.input([3, 4, 30], dtype, CODINGS.get(dtype))
    top = [g.tensor([], dtype, x.coding), g.tensor([], "i4")]
    g.ops("TOPK_V2", [x, 5], top)
    largest = g.op("ARG_MAX:ArgMax", [x, -1], index, outputType=index)
    return [*top, largest, g.op("ARG_MIN:ArgMin", [x, [1]], index, outputType=index)]


@case(exclusive=(False, True), reverse=(False, True))
def cumulative(g: Graph, exclusive: bool, reverse: bool) -> Tensor:
    return g.op("CUMSUM:Cumsum", [g.input([3, 6, 2]), 1], exclusive=exclusive, reverse=reverse)


@case(codes=1)
def conversions_of_wide_integers(g: Graph) -> list[Tensor]:
    wide = g.given(g.random.integers(-(2**20), 2**20, [4, 90], "i4"), (1e-5, 700))
    return [
        g.op("QUANTIZE", [wide], "i1", (0.06, 5)),
        g.op("QUANTIZE", [wide], "i2", (2e-4, 0)),
        g.op("QUANTIZE", [g.input([90], "i2", (1e-2, 0))], "i4", (3e-6, 9)),
    ]


@case()
def mean_of_large_integers(g: Graph) -> Tensor:
    return g.op("MEAN:Reducer", [g.given(g.random.integers(-(2**31), 2**31, [4, 9, 5], "i4")), [1]])
