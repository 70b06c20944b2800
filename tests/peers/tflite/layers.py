"""Models of dense, convolutional and pooling layers, in each way that weights are stored."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflite.build import Coding, Graph, Shape, Tensor
from tflite.cases import BYTES, CODINGS, case

PADDINGS = ("SAME", "VALID")
# The types of the input and of the weights, and whether each channel has a scale.
FLOAT = ("f4", "f4", False)
EXACT = (FLOAT, ("i1", "i1", False), ("i1", "i1", True), ("u1", "u1", False), ("i2", "i1", True))
# LiteRT rounds the input to bytes too, where Nervure keeps it real.
DYNAMIC = (("f4", "i1", False), ("f4", "i1", True))
Kind = tuple[str, str, bool]


def operands(
    g: Graph, kind: Kind, shape: Shape, filters: Shape, axis: int = 0
) -> tuple[list[Any], Coding | None]:
    """An input, weights and a bias, and the result's coding."""
    (dtype, stored, per_channel), count = kind, filters[axis]
    x = g.input(shape, dtype, CODINGS.get(dtype))
    scales = np.linspace(0.002, 0.004, count if per_channel else 1, dtype="f4")
    coding = (scales, 131 * (stored == "u1"), axis) if stored != "f4" else None
    weights = g.weights(filters, stored, coding)
    if not x.coding:
        return [x, weights, g.weights([count])], None
    wide = "i8" if dtype == "i2" else "i4"
    bias = g.constant(g.random.integers(-9000, 9000, count), wide, (scales * x.coding[0], 0))
    return [x, weights, bias], (x.coding[0] * 2.3, x.coding[1])


def dense_layer(g: Graph, kind: Kind, shape: Shape, keeps: bool) -> Tensor:
    inputs, coding = operands(g, kind, shape, [19, 24])
    options: dict[str, Any] = {
        "keepNumDims": keeps,
        "fusedActivationFunction": "RELU6" if keeps else "NONE",
    }
    return g.op("FULLY_CONNECTED:FullyConnected", inputs, coding=coding, **options)


case(codes=1, kind=EXACT, shape=([3, 24], [2, 3, 24]), keeps=(False, True))(dense_layer)
case(kind=[FLOAT], shape=([2, 6, 4], [24]), keeps=[False])(dense_layer)
case(share=0.02, kind=DYNAMIC, shape=[[3, 24]], keeps=[False])(dense_layer)


@case(codes=1)
def dense_with_nibbles(g: Graph) -> Tensor:
    x = g.input([3, 24], "i1", CODINGS["i1"])
    weights = g.filled(g.tensor([30, 24], "INT4", (0.05, 0)), g.random.bytes(360))
    return g.op("FULLY_CONNECTED:FullyConnected", [x, weights, None], coding=(0.07, 3))


@case(block=(None, (1, 4), (2, 2)), dtype=("f4", "f2"))
def sparse_weights(g: Graph, block: tuple[int, int] | None, dtype: str) -> Tensor:
    high, wide = block or (1, 1)
    is_kept = g.random.random([12 // high, 16 // wide]) < 0.4
    values = g.noise([int(is_kept.sum()) * high * wide], dtype)
    weights = g.filled(g.tensor([12, 16], dtype), values.tobytes())
    listed = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    listed.arraySegmentsType, listed.arrayIndicesType = 1, 3 if block else 2
    listed.arraySegments = schema.Int32VectorT([0, *np.cumsum(is_kept.sum(1))])
    listed.arrayIndices = (schema.Uint8VectorT if block else schema.Uint16VectorT)(
        is_kept.nonzero()[1].tolist()
    )
    blocked = [axis for axis, size in enumerate((high, wide)) if size > 1]
    sizes = [len(is_kept), *((high, wide)[axis] for axis in blocked)]
    levels = [schema.DimensionMetadataT(denseSize=size) for size in sizes]
    levels.insert(1, listed)
    sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked or None, levels)
    g.stored.tensors[weights.index].sparsity = sparsity
    dense = g.op("DENSIFY", [weights], shape=[12, 16])
    real = g.op("DEQUANTIZE", [dense], "f4") if dtype == "f2" else dense
    return g.op("FULLY_CONNECTED:FullyConnected", [g.input([2, 16]), real, None])


@case(codes=1, dtype=("f4", "i1"), left=(False, True), right=(False, True), batch=([], [3]))
def products(g: Graph, dtype: str, left: bool, right: bool, batch: Shape) -> Tensor:
    a = g.input([2, 1, *([6, 4] if left else [4, 6])], dtype, CODINGS.get(dtype))
    b = g.input([*batch, *([5, 6] if right else [6, 5])], dtype, a.coding)
    return g.op(
        "BATCH_MATMUL:BatchMatMul", [a, b], coding=a.coding and (0.2, 1), adjX=left, adjY=right
    )


def convolution(g: Graph, kind: Kind, name: str, padding: str, moves: tuple[int, ...]) -> Tensor:
    filters, axis = ([1, 3, 2, 8], 3) if "DEPTHWISE" in name else ([7, 3, 2, 4], 0)
    inputs, coding = operands(g, kind, [2, 9, 8, 4], filters, axis)
    options: dict[str, Any] = dict(
        zip(("strideH", "strideW", "dilationHFactor", "dilationWFactor"), moves, strict=True)
    )
    options |= {"depthMultiplier": 2} if axis else {"fusedActivationFunction": "RELU"}
    return g.op(name, inputs, coding=coding, padding=padding, **options)


CONVOLUTIONS = ("CONV_2D:Conv2D", "DEPTHWISE_CONV_2D:DepthwiseConv2D")
case(codes=1, kind=EXACT, name=CONVOLUTIONS, padding=PADDINGS, moves=((2, 3, 1, 1), (1, 1, 2, 3)))(
    convolution
)
case(share=0.02, kind=DYNAMIC[1:], name=CONVOLUTIONS, padding=["SAME"], moves=[(1, 1, 1, 1)])(
    convolution
)


@case()
def grouped_convolution(g: Graph) -> Tensor:
    inputs, _ = operands(g, FLOAT, [1, 5, 5, 6], [4, 3, 3, 3])
    return g.op("CONV_2D:Conv2D", inputs, padding="SAME", strideH=1, strideW=2)


@case(joined=("ADD:Add", "MUL:Mul", "PRELU"), other=([4], [5, 1], [1, 5, 5, 4]))
def block(g: Graph, joined: str, other: Shape) -> list[Tensor]:
    """What the compiler moves transposes through, with an inner tensor that is an output too."""
    (x, *rest), _ = operands(g, FLOAT, [1, 6, 5, 4], [4, 3, 3, 4])
    x = g.op("PAD", [x, [[0, 0], [0, 1], [2, 0], [0, 0]]])
    first = g.op("CONV_2D:Conv2D", [x, *rest], padding="VALID", strideH=1, strideW=1)
    mixed = g.op("RELU6", [g.op(joined, [first, g.weights(other)])])
    second = g.op("CONV_2D:Conv2D", [mixed, *rest], padding="SAME", strideH=1, strideW=1)
    return [g.op("RELU", [g.op("ADD:Add", [mixed, second])]), first]


def spread(size: int, kernel: int, stride: int, padding: str) -> int:
    """The largest size that a convolution would take to `size`."""
    return size * stride + (kernel - 1) * (padding == "VALID")


@case(codes=1, kind=EXACT[:4], padding=PADDINGS, kernel=(2, 3, 5), short=(0, 1))
def transposed(g: Graph, kind: Kind, padding: str, kernel: int, short: int) -> Tensor:
    (x, weights, bias), coding = operands(g, kind, [2, 4, 3, 5], [6, kernel, kernel, 5])
    shape = [2, spread(4, kernel, 2, padding) - short, spread(3, kernel, 3, padding) - short, 6]
    name = "TRANSPOSE_CONV:TransposeConv"
    return g.op(
        name, [shape, weights, x, bias], x.dtype, coding, padding=padding, strideH=2, strideW=3
    )


@case(padding=PADDINGS)
def transposed_to_a_given_size(g: Graph, padding: str) -> Tensor:
    (x, weights, _), _ = operands(g, FLOAT, [1, 4, 3, 5], [6, 3, 3, 5])
    shape = g.given(
        np.array([[1, spread(4, 3, 2, padding) - 1, spread(3, 3, 2, padding), 6]], "i4")
    )
    return g.op(
        "TRANSPOSE_CONV:TransposeConv",
        [shape, weights, x],
        "f4",
        padding=padding,
        strideH=2,
        strideW=2,
    )


@case(delegates=True, padding=PADDINGS, kernel=(2, 4))
def transposed_by_mediapipe(g: Graph, padding: str, kernel: int) -> Tensor:
    inputs, _ = operands(g, FLOAT, [1, 4, 6, 5], [3, kernel, kernel, 5])
    sizes = (2 * size + (kernel - 2) * (padding == "VALID") for size in (4, 6))
    result = g.tensor([1, *sizes, 3])
    options = np.array([1 + PADDINGS.index(padding), 2, 2], "i4").view("u1")
    g.ops("Convolution2DTransposeBias", inputs, [result]).customOptions = options
    return result


@case(padding=PADDINGS)
def volumes(g: Graph, padding: str) -> list[Tensor]:
    options: dict[str, Any] = {"padding": padding, "strideD": 2, "strideH": 1, "strideW": 3}
    x, weights = g.input([2, 5, 4, 7, 3]), g.weights([2, 3, 2, 3, 4])
    y = g.op("CONV_3D:Conv3D", [x, weights, g.weights([4])], **options)
    return [y, g.op("CONV_3D_TRANSPOSE:Conv3D", [[2, 5, 4, 7, 3], weights, y], "f4", **options)]


@case(codes=1, dtype=BYTES, padding=PADDINGS, window=((3, 2, 2, 1), (1, 2, 3, 4), (7, 8, 7, 8)))
def pools(g: Graph, dtype: str, padding: str, window: tuple[int, ...]) -> list[Tensor]:
    x = g.input([2, 7, 8, 5], dtype, CODINGS.get(dtype))
    options: dict[str, Any] = dict(
        zip(("filterHeight", "filterWidth", "strideH", "strideW"), window, strict=True)
    )
    names = ["AVERAGE", "MAX", *["L2"] * (dtype == "f4")]
    return [g.op(f"{name}_POOL_2D:Pool2D", [x], padding=padding, **options) for name in names]


@case()
def local_normalisation(g: Graph) -> Tensor:
    name = "LOCAL_RESPONSE_NORMALIZATION:LocalResponseNormalization"
    return g.op(name, [g.input([2, 3, 3, 9])], radius=2, bias=1.5, alpha=0.3, beta=0.6)


@case(dtype=BYTES)
def regrouping(g: Graph, dtype: str) -> list[Tensor]:
    x, row = (g.input(shape, dtype, CODINGS.get(dtype)) for shape in ([6, 4, 6, 8], [2, 7, 3]))
    return [
        g.op("DEPTH_TO_SPACE:DepthToSpace", [x], blockSize=2),
        g.op("SPACE_TO_DEPTH:SpaceToDepth", [x], blockSize=2),
        g.op("SPACE_TO_BATCH_ND", [x, [3, 2], [[2, 0], [1, 1]]]),
        g.op("BATCH_TO_SPACE_ND", [x, [3, 1], [[1, 2], [0, 1]]]),
        g.op("BATCH_TO_SPACE_ND", [g.op("SPACE_TO_BATCH_ND", [row, [4], [[0, 1]]]), [4], [[2, 0]]]),
    ]


@case(share=0.02)
def signed_bytes_stored_as_unsigned(g: Graph) -> list[Tensor]:
    weights, ids = g.weights([9, 24], "u1", (0.003, 0)), g.given(np.array([[3, 0, 8]], "i4"))
    dense = g.op("FULLY_CONNECTED:FullyConnected", [g.input([3, 24]), weights, g.weights([9])])
    return [dense, g.op("EMBEDDING_LOOKUP", [ids, weights], "f4")]


@case(name=CONVOLUTIONS)
def convolution_of_any_shape(g: Graph, name: str) -> Tensor:
    filters, axis = ([1, 3, 2, 8], 3) if "DEPTHWISE" in name else ([7, 3, 2, 4], 0)
    inputs, _ = operands(g, FLOAT, [1, 5, 6, 4], filters, axis)
    g.stored.tensors[inputs[0].index].shapeSignature = [-1] * 4
    options: dict[str, Any] = {"depthMultiplier": 2} if axis else {}
    return g.op(name, inputs, padding="SAME", strideH=2, strideW=2, **options)


@case(left=(False, True), right=(False, True), is_coded=(False, True))
def products_as_sums(g: Graph, left: bool, right: bool, is_coded: bool) -> Tensor:
    a, b = (g.input(it, "i1", CODINGS["i1"] if is_coded else None) for it in ([2, 6, 6], [6, 6]))
    return g.op("BATCH_MATMUL:BatchMatMul", [a, b], "i4", adjX=left, adjY=right)


@case()
def dense_with_an_empty_option(g: Graph) -> Tensor:
    inputs, _ = operands(g, FLOAT, [3, 24], [19, 24])
    return g.op("FULLY_CONNECTED:FullyConnected", inputs, quantSpec=[])
