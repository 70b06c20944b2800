"""Models whose files don't give the rank of a tensor that lies past control flow."""

from collections.abc import Callable

import numpy as np

from tflite.build import Graph, Tensor
from tflite.cases import case

SHAPE = [3, 3, 3]


def past_branch(g: Graph, x: Tensor) -> Tensor:
    def side(name: str) -> int:
        return g.subgraph(lambda inner: inner.op(name, [inner.parameter(SHAPE)]))

    sides = side("NEG"), side("ABS")
    flag = g.given(np.array([[True], [False]]))
    return g.op("IF:If", [flag, x], "f4", thenSubgraphIndex=sides[0], elseSubgraphIndex=sides[1])


def looped(g: Graph, start: Tensor, step: Callable[[Graph, Tensor], Tensor]) -> Tensor:
    def test(inner: Graph) -> Tensor:
        count, _ = inner.parameter([], "i4"), inner.parameter([])
        return inner.op("LESS", [count, 2], "b1")

    def body(inner: Graph) -> list[Tensor]:
        count, x = inner.parameter([], "i4"), inner.parameter([])
        return [inner.op("ADD:Add", [count, 1]), step(inner, x)]

    results = [g.tensor([], "i4"), g.tensor([])]
    indices = {"condSubgraphIndex": g.subgraph(test), "bodySubgraphIndex": g.subgraph(body)}
    g.ops("WHILE:While", [0, start], results, **indices)
    return results[1]


def past_loop(g: Graph, x: Tensor) -> Tensor:
    def step(inner: Graph, x: Tensor) -> Tensor:
        rows = inner.constant([True, False, False], "b1")
        return inner.op("SELECT", [rows, inner.op("SQUARE", [x]), x], "f4")

    return looped(g, x, step)


def past_growth(g: Graph, x: Tensor) -> Tensor:
    """The loop's value starts as a scalar, so no one rank holds for it."""
    grown = looped(g, g.input([]), lambda inner, x: inner.op("ADD:Add", [x, inner.weights(SHAPE)]))
    return g.op("MUL:Mul", [grown, x])


WAYS = {way.__name__: way for way in (past_branch, past_loop, past_growth)}


@case(settles=False, way=WAYS)
def any_rank(g: Graph, way: str) -> list[Tensor]:
    x, weights = WAYS[way](g, g.input(SHAPE)), g.weights([4, 3])
    return [
        g.op("SELECT", [g.input([3], "b1"), x, g.op("NEG", [x])], "f4"),
        g.op("MEAN:Reducer", [x, [-1, 0]]),
        g.op("TRANSPOSE", [x, [-1, 0, 1]]),
        g.op("PAD", [x, [[0, 1], [2, 0], [1, 1]]]),
        g.op("STRIDED_SLICE:StridedSlice", [x, [-2, 0, 1], [2, 1, 2], [1] * 3], offset=True),
        g.op("BATCH_MATMUL:BatchMatMul", [x, x]),
        g.op("MATRIX_DIAG", [x]),
        g.op("RESHAPE", [g.input([27]), g.op("SHAPE:Shape", [x], "i4", outType="i4")]),
        *(
            g.op("FULLY_CONNECTED:FullyConnected", [x, weights, None], keepNumDims=keeps)
            for keeps in (False, True)
        ),
    ]


@case(settles=False, way=list(WAYS)[:2])
def inferred_rank(g: Graph, way: str) -> list[Tensor]:
    """These are refused where the rank can't be worked out."""
    x = WAYS[way](g, g.input(SHAPE))
    ids = g.op("ARG_MAX:ArgMax", [x, -1], "i4", outputType="i4")
    hot, cold = g.constant(1, "f4"), g.constant(0, "f4")
    return [
        g.op("ONE_HOT:OneHot", [ids, 3, hot, cold], "f4", axis=0),
        g.op("GATHER:Gather", [x, ids], axis=2, batchDims=1),
        g.op("UNSORTED_SEGMENT_SUM", [x, ids, 3]),
        g.op("BATCH_MATMUL:BatchMatMul", [x, x], adjX=True),
    ]
