"""Models with recurrent layers, variables, tables and control flow."""

from typing import Any

import numpy as np

from tflite.build import Graph, Shape, Tensor
from tflite.cases import case

BATCH, FEATURES, CELLS = 2, 5, 12


def sequence(steps: int, time_major: bool) -> Shape:
    return [steps, BATCH, FEATURES] if time_major else [BATCH, steps, FEATURES]


def lstm_operands(
    g: Graph, form: str, stored: str = "f4"
) -> tuple[list[Any], list[Any], list[Any]]:
    """The weights, the states and the norms of an LSTM with the parts that `form` names."""
    outputs, coding = 7 if "projection" in form else CELLS, (0.004, 0) if stored == "i1" else None

    def gates(shape: Shape, dtype: str = "f4", count: int = 4) -> list[Any]:
        qparams = coding if dtype == "i1" else None
        is_left_out = [number == 0 and "coupled" in form for number in range(count)]
        return [None if it else g.weights(shape, dtype, qparams) for it in is_left_out]

    weights = gates([CELLS, FEATURES], stored) + gates([CELLS, outputs], stored)
    weights += gates([CELLS], count=3) if "peephole" in form else [None] * 3
    weights += gates([CELLS])
    weights += (
        [g.weights([outputs, CELLS]), g.weights([outputs])] if outputs != CELLS else [None] * 2
    )
    states = [g.variable([BATCH, outputs]), g.variable([BATCH, CELLS])]
    return weights, states, gates([CELLS]) if "norm" in form else [None] * 4


FORMS = ("plain", "coupled", "peephole", "projection", "norm", "coupled peephole projection norm")
CLIPS: dict[str, Any] = {"cellClip": 0.6, "projClip": 0.2}
SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM:UnidirectionalSequenceLSTM"


@case(form=FORMS, activation=("TANH", "RELU"))
def lstm_step(g: Graph, form: str, activation: str) -> Tensor:
    inputs = [g.input([BATCH, FEATURES]), *(it for part in lstm_operands(g, form) for it in part)]
    return g.op("LSTM:LSTM", inputs, fusedActivationFunction=activation, **CLIPS)


def lstm(g: Graph, form: str, steps: int, time_major: bool, stored: str) -> Tensor:
    weights, states, norms = lstm_operands(g, form, stored)
    inputs = [g.input(sequence(steps, time_major)), *weights, *states, *norms]
    return g.op(
        SEQUENCE_LSTM, inputs, fusedActivationFunction="TANH", timeMajor=time_major, **CLIPS
    )


case(share=5e-5, form=FORMS[::5], steps=(1, 6, 130), time_major=(False, True), stored=["f4"])(lstm)
case(share=0.02, form=["plain"], steps=[6], time_major=[False], stored=["i1"])(lstm)


@case(is_coupled=(False, True), steps=(9, 130), cell_bits=(2, 4, 6), clip=(0.0, 1.5))
def integer_lstm(g: Graph, is_coupled: bool, steps: int, cell_bits: int, clip: float) -> Tensor:
    x, shown = g.input(sequence(steps, False), "i1", (0.04, 11)), (0.0071, -4)
    scales = [None if is_coupled and it == 0 else 0.004 * (1 + it) for it in range(4)]
    weights = [
        it and g.weights([CELLS, n], "i1", (it, 0)) for n in (FEATURES, CELLS) for it in scales
    ]
    biases = [
        it and g.constant(g.random.integers(-4000, 4000, CELLS), "i4", (0.04 * it, 0))
        for it in scales
    ]
    states = (
        g.variable([BATCH, CELLS], "i1", shown),
        g.variable([BATCH, CELLS], "i2", (2.0 ** (cell_bits - 15), 0)),
    )
    inputs = [x, *weights, None, None, None, *biases, None, None, *states, *[None] * 4]
    result = g.tensor([], "i1", shown)
    operator = g.ops(SEQUENCE_LSTM, inputs, [result], fusedActivationFunction="TANH", cellClip=clip)
    within = [*(g.tensor([0]) for _ in range(4)), g.tensor([0], "i1", shown)]
    operator.intermediates = [it.index for it in within]
    return result


def rnn_operands(g: Graph) -> list[Tensor]:
    shapes = ([CELLS, FEATURES], [CELLS, CELLS], [CELLS])
    return [*map(g.weights, shapes), g.variable([BATCH, CELLS])]


@case(time_major=(False, True))
def rnn(g: Graph, time_major: bool) -> list[Tensor]:
    step, steps = g.input([BATCH, FEATURES]), g.input(sequence(4, time_major))
    name = "UNIDIRECTIONAL_SEQUENCE_RNN:SequenceRNN"
    return [
        g.op("RNN:RNN", [step, *rnn_operands(g)], fusedActivationFunction="RELU"),
        g.op(name, [steps, *rnn_operands(g)], fusedActivationFunction="TANH", timeMajor=time_major),
    ]


def both_ways(g: Graph, kind: str, time_major: bool, merges: bool) -> list[Tensor]:
    inputs: list[Any] = [g.input(sequence(4, time_major))]
    if kind == "RNN":
        inputs += [*rnn_operands(g), *rnn_operands(g), *[None] * 3]
    else:
        forward, backward = lstm_operands(g, "peephole"), lstm_operands(g, "coupled")
        inputs += [*forward[0], *backward[0], *forward[1], *backward[1], *[None] * 9]
    results = [g.tensor([]) for _ in range(2 - merges)]
    name = f"BIDIRECTIONAL_SEQUENCE_{kind}:BidirectionalSequence{kind}"
    g.ops(
        name,
        inputs,
        results,
        fusedActivationFunction="TANH",
        timeMajor=time_major,
        mergeOutputs=merges,
    )
    return results


case(kind=("LSTM", "RNN"), time_major=[True], merges=(False, True))(both_ways)
# With the batch first and merged outputs, LiteRT's LSTM is wrong for all but the first sequence.
case(kind=["LSTM"], time_major=[False], merges=[False])(both_ways)
case(kind=["RNN"], time_major=[False], merges=(False, True))(both_ways)


@case(codes=1, dtype=("f4", "i1"), rank=(1, 2))
def svdf(g: Graph, dtype: str, rank: int) -> Tensor:
    def typed(integer: str, scale: float) -> tuple[str, Any]:
        return (integer, (scale, 0)) if dtype == "i1" else ("f4", None)

    inputs = [
        g.input([BATCH, FEATURES], *typed("i1", 0.02)),
        g.weights([8, FEATURES], *typed("i1", 0.004)),
        g.weights([8, 3], *typed("i2", 2e-5)),
        g.weights([8 // rank], *typed("i4", 2e-8)),
        g.variable([BATCH, 24], *typed("i2", 1e-3)),
    ]
    return g.op("SVDF:SVDF", inputs, rank=rank, fusedActivationFunction="RELU")


def handle(g: Graph, name: str) -> Tensor:
    return g.op("VAR_HANDLE:VarHandle", [], "RESOURCE", container="", sharedName=name)


def add_to(g: Graph, variable: Tensor, term: Tensor) -> Tensor:
    total = g.op("ADD:Add", [g.op("READ_VARIABLE", [variable], "f4", shape=[3]), term], shape=[3])
    g.ops("ASSIGN_VARIABLE", [variable, total], [])
    return total


def initialise(g: Graph) -> None:
    def fill(init: Graph) -> list[Tensor]:
        init.ops("ASSIGN_VARIABLE", [handle(init, "stored"), init.weights([3])], [])
        filled = init.op("FILL", [[3], init.constant(1.5, "f4")], shape=[3])
        init.ops("ASSIGN_VARIABLE", [handle(init, "computed"), filled], [])
        return []

    g.ops("CALL_ONCE:CallOnce", [], [], initSubgraphIndex=g.subgraph(fill))


@case()
def variables(g: Graph) -> Tensor:
    initialise(g)
    first = add_to(g, handle(g, "stored"), g.input([3]))
    return add_to(g, handle(g, "stored"), add_to(g, handle(g, "computed"), first))


@case(assigns=(False, True))
def branches(g: Graph, assigns: bool) -> list[Tensor]:
    def then(sub: Graph) -> Tensor:
        x = sub.parameter([3])
        return add_to(sub, handle(sub, "stored"), x) if assigns else sub.op("TANH", [x], shape=[3])

    initialise(g)
    inputs = [g.given(np.array([[True], [False], [True]])), g.input([3])]
    taken, other = (
        g.subgraph(then),
        g.subgraph(lambda sub: sub.op("NEG", [sub.parameter([3])], shape=[3])),
    )
    result = g.op(
        "IF:If", inputs, "f4", shape=[3], thenSubgraphIndex=taken, elseSubgraphIndex=other
    )
    return [result, add_to(g, handle(g, "stored"), result)]


@case(work=("plain", "assigns", "grows"))
def loops(g: Graph, work: str) -> list[Tensor]:
    def parameters(sub: Graph) -> list[Tensor]:
        return [sub.parameter([], "i4"), sub.parameter([3]), sub.parameter([], "RESOURCE")]

    def body(sub: Graph) -> list[Tensor]:
        count, x, variable = parameters(sub)
        if work == "assigns":
            x = add_to(sub, variable, x)
        elif work == "grows":
            x = sub.op("CONCATENATION:Concatenation", [x, sub.weights([2])], shape=[5])
        return [sub.op("SUB:Sub", [count, 1]), sub.op("SIN", [x], shape=[3]), variable]

    initialise(g)
    test = g.subgraph(lambda sub: sub.op("GREATER", [parameters(sub)[0], 0], "b1"))
    trips = g.given(np.array([3] if work == "grows" else [2, 0, 5], "i4"))
    results = [g.tensor([], "i4"), g.tensor([3]), g.tensor([], "RESOURCE")]
    inputs = [trips, g.input([3]), handle(g, "stored")]
    g.ops(
        "WHILE:While", inputs, results, condSubgraphIndex=test, bodySubgraphIndex=g.subgraph(body)
    )
    return [*results[:2], add_to(g, handle(g, "stored"), g.input([3]))]


@case()
def composite(g: Graph) -> Tensor:
    def attention(sub: Graph) -> Tensor:
        queries, values = sub.parameter([2, 3, 4]), sub.parameter([2, 5, 4])
        scores = sub.op("BATCH_MATMUL:BatchMatMul", [queries, values], shape=[2, 3, 5], adjY=True)
        weights = sub.op("SOFTMAX:Softmax", [scores], shape=[2, 3, 5], beta=0.5)
        return sub.op("BATCH_MATMUL:BatchMatMul", [weights, values], shape=[2, 3, 4])

    result, index = g.tensor([2, 3, 4]), g.subgraph(attention)
    inputs = [g.input([2, 3, 4]), g.input([2, 5, 4])]
    table = g.ops(
        "STABLEHLO_COMPOSITE:StableHLOComposite", inputs, [result], decompositionSubgraphIndex=index
    )
    table.builtinOptions2.name, table.builtinOptions2.compositeAttributes = (
        "acme.attention",
        [0, 0, 1, 0, 0, 36, 1],
    )
    return result


@case(from_text=(False, True))
def tables(g: Graph, from_text: bool) -> list[Tensor]:
    numbers, words = np.array([7, -3, 1 << 40, 7, 5]), np.array(["a", "bc", "def", "g", "a"])
    (keys, key), (values, value) = [(numbers, "i8"), (words, "U")][:: -1 if from_text else 1]

    def table(sub: Graph) -> Tensor:
        return sub.op(
            "HASHTABLE:Hashtable",
            [],
            "RESOURCE",
            shape=[1],
            tableId=3,
            keyDtype=key,
            valueDtype=value,
        )

    def fill(init: Graph) -> list[Tensor]:
        init.ops(
            "HASHTABLE_IMPORT",
            [table(init), init.constant(keys, key), init.constant(values, value)],
            [],
        )
        return []

    g.ops("CALL_ONCE:CallOnce", [], [], initSubgraphIndex=g.subgraph(fill))
    queries = g.given(g.random.choice(np.append(keys, "z" if from_text else 9), [4, 2, 5]))
    filled, default = table(g), g.constant([-1] if from_text else ["none"], value)
    return [
        g.op("HASHTABLE_FIND", [filled, queries, default], value),
        g.op("HASHTABLE_SIZE", [filled], "i8"),
    ]


@case()
def sorted_table(g: Graph) -> list[Tensor]:
    queries, results = (
        g.given(g.random.integers(-3, 9, [4, 12], "i4")),
        [g.tensor([]), g.tensor([], "u1")],
    )
    g.ops("HASHTABLE_LOOKUP", [queries, [-2, 0, 3, 7], g.weights([4, 3])], results)
    return results
