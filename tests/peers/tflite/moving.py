"""Models of the operators that shape, cut and index."""

from typing import Any

import numpy as np

from tflite.build import Graph, Tensor
from tflite.cases import CODINGS, case

KINDS = ("f4", "i1", "i4")


def data(g: Graph, dtype: str) -> Tensor:
    return g.input([4, 5, 1, 6], dtype, CODINGS.get(dtype))


def integers(g: Graph, value: Any, is_given: bool) -> Tensor:
    return g.given(np.array([value], "i4")) if is_given else g.constant(value)


@case(dtype=KINDS, is_given=(False, True))
def shaping(g: Graph, dtype: str, is_given: bool) -> list[Tensor]:
    x = data(g, dtype)
    return [
        g.op("RESHAPE", [x, integers(g, [2, -1, 3], is_given)]),
        g.op("RESHAPE:Reshape", [x], newShape=[-1, 8]),
        g.op("SQUEEZE:Squeeze", [x]),
        g.op("SQUEEZE:Squeeze", [x], squeezeDims=[-2]),
        *(g.op("EXPAND_DIMS", [x, axis]) for axis in (0, [-1], -3)),
        g.op("TRANSPOSE", [x, [3, 0, -2, 1]]),
        g.op("TILE", [x, integers(g, [1, 2, 3, 1], is_given)]),
        g.op("BROADCAST_TO", [x, integers(g, [2, 4, 5, 3, 6], is_given)]),
        *(g.op("REVERSE_V2", [x, axes]) for axes in ([0, 1], [-1])),
    ]


@case(is_given=(False, True))
def measuring(g: Graph, is_given: bool) -> list[Tensor]:
    x = data(g, "f4")
    shape = g.op("SHAPE:Shape", [x], "i4", outType="i4")
    first = g.op("STRIDED_SLICE:StridedSlice", [shape, [0], [1], [1]], shrinkAxisMask=1)
    return [
        g.op("RESHAPE", [x, g.op("PACK:Pack", [first, -1], valuesCount=2)]),
        g.op("SHAPE:Shape", [x], "i8", outType="i8"),
        g.op("RANK", [x], "i4"),
        g.op("FILL", [integers(g, [2, 3], is_given), g.input([])], "f4"),
        g.op("RANGE", [integers(g, 9, is_given), first, -2]),
        g.op("BROADCAST_ARGS", [shape, integers(g, [3, 1], is_given)]),
    ]


@case(dtype=KINDS, axis=(1, -1))
def joining(g: Graph, dtype: str, axis: int) -> list[Tensor]:
    x, y, size = data(g, dtype), data(g, dtype), {1: 5, -1: 6}[axis]
    slices, equal, unequal = (
        [g.tensor([], dtype, x.coding) for _ in range(n)] for n in (size, size, 3)
    )
    g.ops("UNPACK:Unpack", [x], slices, num=size, axis=axis)
    g.ops("SPLIT:Split", [axis, x], equal, numSplits=size)
    g.ops("SPLIT_V:SplitV", [x, [1, -1, 2], axis], unequal, numSplits=3)
    joined = g.op("CONCATENATION:Concatenation", [x, y, x], axis=axis)
    return [joined, g.op("PACK:Pack", [x, y], valuesCount=2, axis=axis), *slices, *equal, *unequal]


@case(codes=1)
def joining_other_scales(g: Graph) -> Tensor:
    parts = [g.input([2, 9], "u1", coding) for coding in ((0.02, 100), (0.031, 7))]
    return g.op("CONCATENATION:Concatenation", parts, axis=1)


@case(dtype=KINDS, is_given=(False, True))
def padding(g: Graph, dtype: str, is_given: bool) -> list[Tensor]:
    x, amounts = data(g, dtype), integers(g, [[1, 0], [2, 4], [0, 0], [0, 3]], is_given)
    return [
        g.op("PAD", [x, amounts]),
        g.op("PADV2", [x, amounts, g.constant(5, dtype, x.coding)]),
        *(g.op("MIRROR_PAD:MirrorPad", [x, amounts], mode=it) for it in ("REFLECT", "SYMMETRIC")),
    ]


@case(dtype=KINDS, is_given=(False, True))
def slicing(g: Graph, dtype: str, is_given: bool) -> list[Tensor]:
    x, starts = data(g, dtype), integers(g, [1, 3, 0, 2], is_given)
    update = g.input([2, 4, 1, 3], dtype, x.coding)
    return [
        g.op("SLICE", [x, starts, integers(g, [2, -1, 1, 3], is_given)]),
        g.op("DYNAMIC_UPDATE_SLICE", [x, update, starts]),
    ]


@case(
    cut=(
        ([1, -4, 0, 5], [3, 9, 1, 0], [1, 2, 1, -2], {}),
        ([1, 1, 0, 2], [3, 2, 1, 4], [-1, 1, 1, -1], {"beginMask": 3, "endMask": 9}),
        ([2, -1], [3, 0], [1, 1], {"shrinkAxisMask": 3}),
        ([1, 0, -2], [3, 0, 9], [1, 1, 1], {"ellipsisMask": 2, "shrinkAxisMask": 4}),
        ([0, 1, 0, 0], [0, 3, 0, 0], [1, 1, 1, 1], {"newAxisMask": 9, "ellipsisMask": 4}),
        ([1, 0, 2], [2, 0, 4], [1, 1, 1], {"shrinkAxisMask": 1, "newAxisMask": 2}),
        ([-9, 9], [3, -9], [1, -1], {}),
    ),
    is_given=(False, True),
)
def strided(g: Graph, cut: Any, is_given: bool) -> Tensor:
    starts, ends, steps, masks = cut
    inputs = [data(g, "f4"), integers(g, starts, is_given), integers(g, ends, is_given), steps]
    return g.op("STRIDED_SLICE:StridedSlice", inputs, **masks)


@case()
def strided_by_lengths(g: Graph) -> Tensor:
    return g.op(
        "STRIDED_SLICE:StridedSlice",
        [data(g, "f4"), [1, 2, 0, 3], [2, 3, 1, 1], [1] * 4],
        offset=True,
    )


@case(dtype=KINDS, axes=((0, 0), (-1, 0), (1, 1), (3, 1), (3, -1)))
def gathering(g: Graph, dtype: str, axes: tuple[int, int]) -> Tensor:
    positions = g.given(g.random.integers(0, 4, [4, 4, 3], "i4"))
    return g.op("GATHER:Gather", [data(g, dtype), positions], axis=axes[0], batchDims=axes[1])


@case(axis=(-1, 0, 1))
def indexing(g: Graph, axis: int) -> list[Tensor]:
    tuples = g.given(g.random.integers(0, 4, [4, 7, 2], "i4"))
    classes = g.given(g.random.integers(-2, 7, [4, 3, 2], "i4"))
    lengths = g.given(g.random.integers(1, 6, [4, 6], "i4"))
    x, hot, cold = data(g, "f4"), g.constant(2.5, "f4"), g.constant(-1, "f4")
    return [
        g.op("GATHER_ND", [x, tuples]),
        g.op("SCATTER_ND", [tuples, g.input([7, 3]), [4, 5, 3]], "f4"),
        g.op("ONE_HOT:OneHot", [classes, 5, hot, cold], "f4", axis=axis),
        g.op("REVERSE_SEQUENCE:ReverseSequence", [x, lengths], seqDim=1, batchDim=3),
        g.op("WHERE", [g.given(g.noise([1, 4, 5], "b1"))], "i8"),
    ]


@case(scales=(0, 1, 9))
def embedding(g: Graph, scales: int) -> Tensor:
    coding = (np.linspace(0.01, 0.02, scales), 0) if scales else None
    table = g.weights([9, 40], "i1" if scales else "f4", coding)
    return g.op("EMBEDDING_LOOKUP", [g.given(g.random.integers(0, 9, [4, 5], "i4")), table], "f4")


@case(dtype=("f4", "i4"))
def scattering(g: Graph, dtype: str) -> list[Tensor]:
    x, ids = g.input([6, 3], dtype), g.given(g.random.integers(-2, 4, [4, 6], "i4"))
    values, default = g.input([3], dtype), g.constant(7, dtype)
    return [
        *(g.op(f"UNSORTED_SEGMENT_{it}", [x, ids, 5]) for it in ("MAX", "MIN", "PROD", "SUM")),
        g.op("SPARSE_TO_DENSE:SparseToDense", [[[0, 1], [2, 0], [2, 3]], [3, 4], values, default]),
        g.op("SPARSE_TO_DENSE:SparseToDense", [[1, 4], [6], g.input([], dtype), default]),
        g.op("MATRIX_DIAG", [x]),
        *(g.op("MATRIX_SET_DIAG", [it, values]) for it in (x, g.input([3, 5], dtype))),
    ]


@case(share=0.03)
def draws(g: Graph) -> list[Tensor]:
    """The numbers differ, so it gives their means and those of their squares."""
    count, scores = 200_000, g.input([1, 3])
    samples = [g.op(it, [[count]], "f4") for it in ("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")]
    samples.append(g.op("CAST", [g.op("MULTINOMIAL", [scores, count], "i8")], "f4"))
    samples += [g.op("SQUARE", [it]) for it in samples]
    return [g.op("MEAN:Reducer", [it, [-1]]) for it in samples]


@case(step=(1, -1, -2), is_given=(False, True))
def strided_from_any_start(g: Graph, step: int, is_given: bool) -> Tensor:
    x, name = g.input([6]), "STRIDED_SLICE:StridedSlice"
    starts = [integers(g, [start], is_given) for start in (-9, -7, -6, -3, 1, 4, 9)]
    cuts = [g.op(name, [x, start, [end], [step]]) for start in starts for end in (-20, 2, 20)]
    return g.op("CONCATENATION:Concatenation", cuts)


@case(cut=((-3, 3, 1), (-9, 2, 1), (-5, 5, 2), (9, -2, -1), (-2, -3, -2)), is_given=(False, True))
def strided_by_lengths_from_any_start(g: Graph, cut: Any, is_given: bool) -> list[Tensor]:
    start, length, step = cut
    inputs = [g.input([6]), integers(g, [start], is_given), [length], [step]]
    name = "STRIDED_SLICE:StridedSlice"
    return [g.op(name, inputs, offset=True, beginMask=mask) for mask in (0, 1)]


@case(
    share=0,
    limits=((0, 1, 0.01), (0, 0.3, 0.1), (2, -1.2, -0.4), (0, 500, 0.01)),
    is_given=(False, True),
)
def float_range(g: Graph, limits: tuple[float, ...], is_given: bool) -> Tensor:
    start, limit, step = (g.constant(it, "f4") for it in limits)
    given = g.given(np.array([limits[1]], "f4"))
    return g.op("RANGE", [start, given if is_given else limit, step])
