"""Writes single operators in everyday shapes, as benchmark cases: operator_cases.py FOLDER.

Each operator that real models use is here, except those that only compute shapes or branch.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from peer import Arrays, run_peer

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)

IMAGE = (1, 3, 224, 224)
GREY = (1, 1, 240, 320)
FEATURES = (1, 64, 56, 56)
TOKENS = (1, 128, 384)
SOUND = (1, 32, 4096)
POINTS = (8192, 3)


@dataclass
class Weights:
    """An operand that is a constant of the model."""

    value: Array


@dataclass
class Case:
    name: str
    nodes: list[onnx.NodeProto]
    operands: dict[str, Array | Weights]
    outputs: list[str]
    tolerance: float = 1e-4


def floats(*shape: int, low: float = -2, high: float = 2, dtype: DTypeLike = np.float32) -> Array:
    return np.asarray(RANDOM.uniform(low, high, shape)).astype(dtype)


def positive(*shape: int) -> Array:
    return floats(*shape, low=0.05, high=4)


def integers(*shape: int, high: int, low: int = 0, dtype: DTypeLike = np.int64) -> Array:
    return RANDOM.integers(low, high, shape).astype(dtype)


def int8(*shape: int, signed: bool = False) -> Array:
    if signed:
        return integers(*shape, low=-64, high=64, dtype=np.int8)
    return integers(*shape, high=256, dtype=np.uint8)


def weights(*shape: int) -> Weights:
    return Weights(floats(*shape, low=-0.2, high=0.2))


def fixed(value: Any, dtype: DTypeLike = np.int64) -> Weights:
    return Weights(np.array(value, dtype))


def number(value: Any) -> Weights:
    return fixed(value, np.float32)


def op(
    kind: str,
    label: str,
    *operands: Array | Weights | None,
    outputs: int = 1,
    tolerance: float = 1e-4,
    **attributes: Any,
) -> Case:
    names = ["" if operand is None else f"x{at}" for at, operand in enumerate(operands)]
    results = [f"y{at}" for at in range(outputs)]
    domain, _, kind = kind.rpartition(".")
    node = helper.make_node(kind, names, results, domain=domain, **attributes)
    given = {name: it for name, it in zip(names, operands, strict=True) if it is not None}
    return Case(f"{kind}-{label}", [node], given, results, tolerance)


def functions() -> Iterator[Case]:
    anywhere = "Abs Ceil Cos Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Round"
    for kind in [*anywhere.split(), "Atan", "Sigmoid", "Sin", "Softplus", "Tan", "Tanh"]:
        yield op(kind, "tokens", floats(*TOKENS, low=-1.5, high=1.5))
    for kind in ["Log", "Reciprocal", "Sqrt"]:
        yield op(kind, "tokens", positive(*TOKENS))
    for kind in ["Acos", "Asin"]:
        yield op(kind, "points", floats(*POINTS, low=-1, high=1))
    yield op("Sin", "phases", floats(*SOUND, low=0, high=3000))
    yield op("Gelu", "tanh", floats(*TOKENS), approximate="tanh")
    for kind in ["Exp", "Sigmoid", "Sqrt", "Tanh"]:
        yield op(kind, "f64", positive(512, 64).astype(np.float64))
    yield op("Clip", "image", floats(*IMAGE), number(0), number(1))
    yield op("PRelu", "channels", floats(*FEATURES), weights(64, 1, 1))
    for label, power in [("square", 2), ("cube", 3), ("root", 0.5), ("gamma", 2.2)]:
        yield op("Pow", label, positive(*TOKENS), number(power))
    yield op("Pow", "tensors", positive(*TOKENS), floats(*TOKENS))


def arithmetic() -> Iterator[Case]:
    yield op("Add", "residual", floats(*FEATURES), floats(*FEATURES))
    yield op("Add", "bias", floats(*TOKENS), weights(384))
    yield op("Sub", "pairs", floats(128, 1, 3), floats(1, 128, 3))
    yield op("Sub", "pixel-mean", floats(1, 224, 224, 3), weights(3))
    yield op("Mul", "channels", floats(*IMAGE), floats(1, 3, 1, 1))
    yield op("Div", "points", floats(*POINTS), positive(8192, 1))
    yield op("Max", "tokens", floats(*TOKENS), floats(*TOKENS))
    yield op("Sum", "three", *(floats(*TOKENS) for _ in range(3)))
    for dtype in [np.float64, np.int32, np.int64]:
        a, b = (integers(512, 64, low=1, high=1000, dtype=dtype) for _ in range(2))
        yield op("Add", dtype.__name__, a, b)
        yield op("Mul", f"{dtype.__name__}-row", a, b[0])
    yield op("Mod", "ids", integers(32768, high=1 << 30), fixed(1000))
    yield op("Div", "ids", integers(32768, high=1 << 30), fixed(640))
    yield op("Less", "threshold", floats(*TOKENS), number(0.5))
    yield op("Equal", "ids", integers(256, 128, high=4), fixed(0))
    yield op("And", "masks", floats(256, 256) > 0, floats(1, 256) > 0)
    yield op("Not", "mask", floats(256, 256) > 0)
    yield op("Where", "causal", floats(128, 128) > 0, floats(1, 12, 128, 128), number(-1e4))
    yield op("Where", "tensors", floats(*TOKENS) > 0, floats(*TOKENS), floats(*TOKENS))
    yield op("Cast", "pixels", int8(*IMAGE), to=onnx.TensorProto.FLOAT)
    yield op("Cast", "to-ids", floats(*TOKENS, high=100), to=onnx.TensorProto.INT64)
    yield op("Cast", "mask", floats(256, 256) > 0, to=onnx.TensorProto.FLOAT)


def reductions() -> Iterator[Case]:
    ways = {
        "last": (TOKENS, [-1]),
        "short": (POINTS, [-1]),
        "planes": (FEATURES, [2, 3]),
        "channels": (FEATURES, [1]),
        "first": (POINTS, [0]),
    }
    for label, (shape, axes) in ways.items():
        for kind in ["ReduceMax", "ReduceMean"]:
            yield op(kind, label, floats(*shape), fixed(axes))
    yield op("ReduceSum", "all", floats(*IMAGE), tolerance=1e-2)
    yield op("ReduceSum", "int64", integers(256, 128, high=2), fixed([1]))
    yield op("ReduceSum", "f64", floats(512, 64, dtype=np.float64), fixed([1]))
    yield op("ReduceL2", "points", floats(*POINTS), fixed([-1]))
    yield op("ReduceMin", "last", floats(*TOKENS), fixed([-1]))
    yield op("ReduceLogSumExp", "last", floats(*TOKENS), fixed([-1]))
    for label, shape, axis in [
        ("vocabulary", (1, 50257), 1),
        ("actions", (4096, 5), 1),
        ("classes", (1, 21, 128, 128), 1),
    ]:
        yield op("ArgMax", label, floats(*shape), axis=axis)
        yield op("Softmax", label, floats(*shape), axis=axis)
    yield op("Softmax", "scores", floats(1, 12, 128, 128))
    yield op("LogSoftmax", "last", floats(*TOKENS))
    yield op("TopK", "vocabulary", floats(1, 50257), fixed([40]), outputs=2)
    yield op("TopK", "neighbours", floats(256, 256), fixed([8]), outputs=2, largest=0)
    yield op("CumSum", "time", floats(*SOUND), fixed(2))
    yield op("CumSum", "tokens", floats(*TOKENS), fixed(1))


def normalisations() -> Iterator[Case]:
    for label, shape in [("tokens", TOKENS), ("short", (4096, 16))]:
        width = shape[-1]
        yield op("LayerNormalization", label, floats(*shape), weights(width), weights(width))
    for label, shape in [("features", FEATURES), ("sound", SOUND), ("image", IMAGE)]:
        scale, bias = weights(shape[1]), weights(shape[1])
        yield op("InstanceNormalization", label, floats(*shape), scale, bias)
        spread = Weights(positive(shape[1]))
        yield op("BatchNormalization", label, floats(*shape), scale, bias, bias, spread)
    yield op("GroupNormalization", "8", floats(*FEATURES), weights(64), weights(64), num_groups=8)
    yield op("LpNormalization", "tokens", floats(*TOKENS))


def moves() -> Iterator[Case]:
    yield op("Transpose", "to-planes", floats(1, 224, 224, 3), perm=[0, 3, 1, 2])
    yield op("Transpose", "to-pixels", floats(*IMAGE), perm=[0, 2, 3, 1])
    yield op("Transpose", "heads", floats(1, 128, 12, 32), perm=[0, 2, 1, 3])
    yield op("Transpose", "matrix", floats(384, 512))
    yield op("Transpose", "uint8", int8(1, 224, 224, 3), perm=[0, 3, 1, 2])
    yield op("Concat", "channels", floats(*FEATURES), floats(*FEATURES), axis=1)
    yield op("Concat", "short", floats(*POINTS), floats(8192, 1), axis=1)
    yield op("Split", "gates", floats(*TOKENS), outputs=3, axis=2, num_outputs=3)
    yield op("Slice", "short", floats(*POINTS), fixed([0]), fixed([2]), fixed([1]))
    every_other = fixed([0, 0]), fixed([224, 224]), fixed([2, 3]), fixed([2, 2])
    yield op("Slice", "strided", floats(*IMAGE), *every_other)
    yield op("Expand", "rows", floats(1, 1, 384), fixed(TOKENS))
    yield op("Expand", "columns", floats(8192, 1), fixed(POINTS))
    yield op("Tile", "rows", floats(128, 32), fixed([4, 4]))
    yield op("Pad", "zeros", floats(*FEATURES), fixed([0, 0, 1, 1] * 2))
    yield op("Pad", "reflect", floats(*IMAGE), fixed([0, 0, 4, 4] * 2), mode="reflect")
    yield op("Trilu", "mask", floats(256, 256))
    yield op("DepthToSpace", "pixels", floats(1, 12, 112, 112), blocksize=2, mode="CRD")
    yield op("SpaceToDepth", "image", floats(*IMAGE), blocksize=2)


def indexing() -> Iterator[Case]:
    yield op("Gather", "embeddings", weights(8000, 384), integers(1, 128, high=8000))
    yield op("Gather", "points", floats(*POINTS), integers(16384, high=8192))
    yield op("Gather", "columns", floats(1024, 64), integers(24, high=64), axis=1)
    yield op("Gather", "table", weights(256), integers(240, 320, high=256))
    yield op("GatherElements", "last", floats(256, 256), integers(256, 64, high=256), axis=1)
    rows = np.repeat(integers(2048, 1, high=512), 32, axis=1)
    yield op("GatherElements", "rows", floats(512, 32), rows)
    yield op("GatherND", "pixels", floats(64, 64, 8), integers(4096, 2, high=64))
    yield op("ScatterElements", "add", floats(512, 32), rows, floats(2048, 32), reduction="add")
    columns = np.argsort(floats(256, 256), axis=1)[:, :32]
    yield op("ScatterElements", "last", floats(256, 256), columns, floats(256, 32), axis=1)
    slots = RANDOM.permutation(1024)[:256, None]
    yield op("ScatterND", "rows", floats(1024, 64), slots, floats(256, 64))
    yield op("OneHot", "actions", integers(4096, high=16), fixed(16), number([0, 1]))
    yield op("NonZero", "mask", floats(128, 128) > 1.5)


def matrices() -> Iterator[Case]:
    yield op("MatMul", "tokens", floats(*TOKENS), weights(384, 384))
    yield op("MatMul", "one-row", floats(1, 768), weights(768, 768))
    yield op("MatMul", "points", floats(*POINTS), floats(3, 3))
    yield op("MatMul", "heads", floats(12, 128, 32), floats(12, 32, 128))
    yield op("MatMul", "poses", floats(1024, 4, 4), floats(1024, 4, 4))
    yield op("MatMul", "vector", floats(1024, 256), floats(256, 1))
    yield op(
        "MatMul", "f64", floats(128, 128, dtype=np.float64), floats(128, 128, dtype=np.float64)
    )
    wide = Weights(floats(256, 64, dtype=np.float64))
    yield op("MatMul", "f64-one-row", floats(1, 256, dtype=np.float64), wide)
    yield op("MatMul", "int32", *(integers(64, 64, high=99, dtype=np.int32) for _ in range(2)))
    yield op("Gemm", "value-head", floats(4096, 128), weights(1, 128), weights(1), transB=1)
    yield op("Einsum", "scores", floats(8, 64, 32), floats(8, 64, 32), equation="hqd,hkd->hqk")
    for kind, gates in [("LSTM", 4), ("GRU", 3)]:
        for label, (steps, batch, width) in {"sound": (256, 1, 32), "text": (32, 8, 128)}.items():
            layer = [weights(1, gates * width, width) for _ in range(2)]
            yield op(kind, label, floats(steps, batch, width), *layer, hidden_size=width)


def convolutions() -> Iterator[Case]:
    same: dict[str, Any] = {"auto_pad": "SAME_UPPER"}
    yield op("Conv", "stem", floats(*IMAGE), weights(32, 3, 3, 3), strides=[2, 2], **same)
    yield op("Conv", "3x3", floats(*FEATURES), weights(64, 64, 3, 3), **same)
    yield op("Conv", "1x1", floats(*FEATURES), weights(64, 64, 1, 1))
    yield op("Conv", "depthwise", floats(*FEATURES), weights(64, 1, 3, 3), group=64, **same)
    yield op("Conv", "grey", floats(*GREY), weights(1, 1, 5, 5), **same)
    yield op("Conv", "blur", floats(*IMAGE), weights(3, 1, 7, 7), group=3, **same)
    yield op("Conv", "to-image", floats(1, 16, 128, 128), weights(3, 16, 3, 3), **same)
    yield op("Conv", "patches", floats(*IMAGE), weights(96, 3, 16, 16), strides=[16, 16])
    yield op("Conv", "dilated", floats(*SOUND), weights(32, 32, 3), dilations=[4])
    yield op("Conv", "filter", floats(1, 1, 16000), weights(1, 1, 255))
    yield op("Conv", "frames", floats(1, 1, 16000), weights(258, 1, 256), strides=[128])
    yield op("Conv", "volume", floats(1, 8, 16, 32, 32), weights(8, 8, 3, 3, 3), **same)
    up = weights(32, 16, 4, 4)
    yield op("ConvTranspose", "image", floats(1, 32, 32, 32), up, strides=[2, 2], pads=[1] * 4)
    yield op("ConvTranspose", "sound", floats(1, 64, 256), weights(64, 32, 16), strides=[8])
    yield op("ConvTranspose", "overlap-add", floats(1, 22, 2048), weights(22, 1, 20), strides=[5])


def images() -> Iterator[Case]:
    for label, shape, kernel, stride in [
        ("features", FEATURES, [3, 3], 2),
        ("image", IMAGE, [2, 2], 2),
        ("grey", GREY, [3, 3], 1),
        ("large-window", (1, 16, 64, 64), [13, 13], 1),
        ("sound", SOUND, [4], 4),
    ]:
        window: dict[str, Any] = {"kernel_shape": kernel, "strides": [stride] * len(kernel)}
        for kind in ["AveragePool", "MaxPool"]:
            yield op(kind, label, floats(*shape), auto_pad="SAME_UPPER", **window)
    yield op("GlobalAveragePool", "features", floats(*FEATURES))
    yield op("GlobalAveragePool", "7x7", floats(1, 1024, 7, 7))
    yield op("GlobalMaxPool", "image", floats(*IMAGE))
    double, half = number([1, 1, 2, 2]), number([1, 1, 0.5, 0.5])
    for mode in ["linear", "nearest"]:
        yield op("Resize", f"{mode}-features", floats(1, 64, 28, 28), None, double, mode=mode)
        yield op("Resize", f"{mode}-image", floats(*IMAGE), None, half, mode=mode)
    yield op("Resize", "cubic-grey", floats(1, 1, 120, 160), None, double, mode="cubic")
    for label, shape in [("image", (1, 3, 128, 128)), ("features", (1, 32, 64, 64))]:
        grid = floats(1, shape[2], shape[3], 2, low=-1.05, high=1.05)
        yield op("GridSample", label, floats(*shape), grid)
    yield op("STFT", "sound", floats(1, 16000, 1), fixed(160), Weights(positive(400)))


def quantised() -> Iterator[Case]:
    scale, zero = number(0.02), fixed(128, np.uint8)
    of_weights = number(0.002), fixed(0, np.int8)
    yield op("QuantizeLinear", "features", floats(*FEATURES), scale, zero, tolerance=1)
    yield op("DequantizeLinear", "features", int8(*FEATURES), scale, zero)
    yield op("DynamicQuantizeLinear", "tokens", floats(*TOKENS), outputs=3, tolerance=1)
    yield op("MatMulInteger", "tokens", int8(*TOKENS), Weights(int8(384, 384, signed=True)), zero)
    filters = Weights(int8(64, 64, 3, 3, signed=True))
    operands = int8(1, 64, 28, 28), scale, zero, filters, *of_weights, scale, zero
    yield op("QLinearConv", "3x3", *operands, pads=[1] * 4, tolerance=1)
    yield op("MaxPool", "uint8", int8(*FEATURES), kernel_shape=[2, 2], strides=[2, 2])
    for kind, other in [("QLinearAdd", FEATURES), ("QLinearMul", (1, 64, 1, 1))]:
        pair = int8(*FEATURES), scale, zero, int8(*other), scale, zero, number(0.05), zero
        yield op(f"com.microsoft.{kind}", "features", *pair, tolerance=1)


def forest(label: str, rows: int, trees: int, depth: int) -> Case:
    size, inner = 2 ** (depth + 1) - 1, 2**depth - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= inner
    return op(
        "ai.onnx.ml.TreeEnsembleRegressor",
        label,
        floats(rows, 16),
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_featureids=integers(len(node), high=16).tolist(),
        nodes_values=floats(len(node)).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node + 2).tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=floats(int(is_leaf.sum())).tolist(),
    )


def classical() -> Iterator[Case]:
    yield forest("one-row", 1, 100, 6)
    yield forest("batch", 1024, 100, 6)
    yield forest("deep", 256, 20, 11)
    lists = [floats(16).tolist() for _ in range(2)]
    yield op("ai.onnx.ml.Scaler", "batch", floats(1024, 16), offset=lists[0], scale=lists[1])
    yield op("ai.onnx.ml.Normalizer", "batch", positive(1024, 16), norm="L1")
    yield op("ai.onnx.ml.LinearRegressor", "batch", floats(1024, 16), coefficients=lists[0])


def port(name: str, value: Array) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, dtype, value.shape)


def write(folder: Path, case: Case) -> None:
    inputs: Arrays = {name: it for name, it in case.operands.items() if not isinstance(it, Weights)}
    constants = [
        numpy_helper.from_array(it.value, name)
        for name, it in case.operands.items()
        if isinstance(it, Weights)
    ]
    domains = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*it) for it in domains.items()]

    def model(outputs: list[onnx.ValueInfoProto]) -> bytes:
        ports = [port(*it) for it in inputs.items()]
        graph = helper.make_graph(case.nodes, case.name, ports, outputs, constants)
        made = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(made.SerializeToString())

    # A first run finds the outputs' types, which the file then declares.
    expected = run_peer(model([onnx.ValueInfoProto(name=name) for name in case.outputs]), inputs)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model([port(*it) for it in expected.items()]))
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    np.savez(folder / "expected.npz", allow_pickle=False, **expected)
    notes = {"tolerance": dict.fromkeys(expected, case.tolerance)}
    (folder / "case.json").write_text(json.dumps(notes))


def main(folder: Path) -> None:
    families = [functions, arithmetic, reductions, normalisations, moves, indexing]
    for family in [*families, matrices, convolutions, images, quantised, classical]:
        for case in family():
            write(folder / case.name, case)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
