"""Models with complex numbers."""

from tflite.build import Graph, Shape, Tensor
from tflite.cases import case


def parts(g: Graph, x: Tensor) -> list[Tensor]:
    return [g.op(name, [x], "f4") for name in ("REAL", "IMAG", "COMPLEX_ABS")]


@case(shape=([3, 1, 50], [2, 2, 5, 16], [8, 7]), lengths=([1, 64], [4, 8], [8, 16], [1, 2]))
def spectrum(g: Graph, shape: Shape, lengths: Shape) -> list[Tensor]:
    return parts(g, g.op("RFFT2D", [g.input(shape), lengths], "c8"))


@case()
def spectrogram(g: Graph) -> Tensor:
    """The front of YAMNet: frames, a window, a transform of one axis, and a bank of filters."""
    frames = g.op("GATHER:Gather", [g.input([12, 8]), [[at, at + 1, at + 2] for at in range(10)]])
    windowed = g.op("MUL:Mul", [g.op("RESHAPE", [frames, [10, 24]]), g.weights([24])])
    rows = g.op("EXPAND_DIMS", [g.op("PAD", [windowed, [[0, 0], [0, 8]]]), -2])
    bins = g.op("SQUEEZE:Squeeze", [g.op("RFFT2D", [rows, [1, 32]], "c8")], squeezeDims=[-2])
    sizes = g.op("COMPLEX_ABS", [bins], "f4")
    return g.op("FULLY_CONNECTED:FullyConnected", [sizes, g.weights([5, 17]), None])


@case()
def complex_numbers(g: Graph) -> list[Tensor]:
    x = g.op("RFFT2D", [g.input([3, 2, 8]), [2, 8]], "c8")
    weights = g.constant(g.noise([5], "f4") + 1j * g.noise([5], "f4"), "c8")
    results = [
        g.op("RESHAPE", [x, [-1, 5]]),
        g.op("TRANSPOSE", [x, [2, 0, 1]]),
        g.op("STRIDED_SLICE:StridedSlice", [x, [0, 1], [0, 4], [1, 2]], ellipsisMask=1),
        g.op("MUL:Mul", [x, weights]),
        g.op("CAST", [g.input([4])], "c8"),
    ]
    measures = [g.op("SHAPE:Shape", [x], "i4", outType="i4"), g.op("CAST", [x], "f4")]
    return measures + [part for result in results for part in parts(g, result)]


@case(scale=(1e-30, 1e30))
def extreme_magnitudes(g: Graph, scale: float) -> Tensor:
    x = g.op("RFFT2D", [g.given(g.noise([4, 1, 8], "f4") * scale), [1, 8]], "c8")
    return g.op("DIV:Div", [g.op("COMPLEX_ABS", [x], "f4"), g.constant(scale, "f4")])
