"""Runs seeded random graphs in Nervure and in ONNX Runtime, and compares every output.

They are heavy on what rewrites get wrong: second readers, broadcasts, transposes, captured values,
empty tensors, and rows that depend on each other. Each is also converted with `--optimize`.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from peer import Arrays, check_all, compare, nervure, run_nervure, run_peer

OPSETS = (13, 17, 21)


class Grower:
    """Adds nodes at random, and keeps those that ONNX Runtime runs."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice(OPSETS)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.names = 0
        rows = self.random.choice([1, 3, 7, 7])
        shapes = [(rows, 4), (rows, 18), (rows, 3, 4), (rows, 1), (rows, 4, 5, 6)]
        self.inputs: Arrays = {name: self.noise(self.random.choice(shapes)) for name in "ab"}
        self.pool = dict(self.inputs)

    def noise(self, shape: tuple[int, ...]) -> Any:
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)

    def name(self) -> str:
        self.names += 1
        return f"t{self.names}"

    def pick(self) -> str:
        return (
            list(self.pool)[-1] if self.random.random() < 0.5 else self.random.choice([*self.pool])
        )

    def constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), self.name()))
        return str(self.weights[-1].name)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [self.name()], **attributes))
        return str(self.nodes[-1].output[0])

    def reduce(self, operator: str, x: str, axis: int) -> str:
        keeps = self.random.randrange(2)
        if self.opset >= 18 or operator == "ReduceSum":
            return self.node(operator, x, self.constant([axis]), keepdims=keeps)
        return self.node(operator, x, axes=[axis], keepdims=keeps)

    def body(self, inputs: list[onnx.ValueInfoProto], fill: Any) -> onnx.GraphProto:
        outer, self.nodes = self.nodes, []
        outputs = [onnx.ValueInfoProto(name=name) for name in fill()]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name(), inputs, outputs)

    def branch(self, x: str, other: str) -> str:
        if self.random.randrange(2):
            test = self.node("Greater", self.node("Size", x), self.constant(20))
        else:
            total = self.node("ReduceSum", other, keepdims=0)
            test = self.node("Greater", total, self.constant(np.float32(0.1234)))
        then = self.body([], lambda: [self.node("Identity", self.step())])
        otherwise = self.body([], lambda: [self.node("Neg", x)])
        return self.node("If", test, then_branch=then, else_branch=otherwise)

    def loop(self, x: str, other: str) -> str:
        names = [self.name() for _ in range(3)]
        types: list[tuple[int, list[int] | None]]
        types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, None)]
        fed = [helper.make_tensor_value_info(it, *ty) for it, ty in zip(names, types, strict=True)]

        def fill() -> list[str]:
            return [
                self.node("Identity", names[1]),
                self.node("Tanh", self.node("Add", names[2], other)),
            ]

        count = self.constant(self.random.randrange(4))
        return self.node("Loop", count, self.constant(True), x, body=self.body(fed, fill))

    def step(self) -> str:
        x, other, choose = self.pick(), self.pick(), self.random.choice
        shape = self.pool[x].shape
        last, rank = shape[-1] if shape else 1, len(shape)
        axis, width = self.random.randrange(-max(rank, 1), max(rank, 1)), choose([1, 4, 18])
        binary = choose(["Add", "Sub", "Mul", "Max", "Min"])
        match self.random.randrange(20):
            case 0 | 1:
                return self.node(choose(["Relu", "Tanh", "Sigmoid", "Abs", "Elu", "Identity"]), x)
            case 2 | 3:
                return self.node(binary, x, other)
            case 4:
                operand = self.noise(choose([(), (1,), (last,), (1, 1, last), (2, 1, 1)]))
                return self.node(binary, self.constant(operand), x)
            case 5:
                product = self.node("MatMul", x, self.constant(self.noise((last, width))))
                biased = self.node("Add", product, self.constant(self.noise((width,))))
                return self.node(binary, self.node("Relu", biased), choose([biased, product, x]))
            case 6 if rank == 2:
                weights = [self.constant(self.noise(it)) for it in [(width, last), (1, width)]]
                return self.node("Gemm", x, *weights, transB=1, beta=choose([1.0, 0.5]))
            case 7:
                return self.node("Transpose", x, perm=self.random.sample(range(rank), rank) or None)
            case 8:
                return self.node(
                    "Reshape", x, self.constant(choose([[0, -1], [-1, 2], [0, 2, -1], [-1]]))
                )
            case 9 if rank > 0:
                return self.reduce(choose(["ReduceSum", "ReduceMean", "ReduceMax"]), x, axis)
            case 10:
                return self.node("Softmax", x, axis=axis)
            case 11:
                return self.node("Concat", x, other, axis=axis)
            case 12:
                start, end, step = choose([(1, 99, 1), (0, -1, 2), (-1, -99, -1), (1, 1, 1)])
                return self.node(
                    "Slice", x, *(self.constant([it]) for it in (start, end, axis, step))
                )
            case 13:
                return self.node(choose(["Reshape", "Expand"]), x, self.node("Shape", other))
            case 14:
                return self.node("MatMul", x, other)
            case 15:
                filters = self.constant(
                    self.noise((width, shape[1] if rank > 1 else 1, *[3] * (rank - 2)))
                )
                image = self.node("Conv", x, filters, pads=[1] * 2 * max(rank - 2, 1))
                return self.node(binary, self.node("Relu", image), choose([image, x]))
            case 16:
                keeps = self.node("Greater", other, self.constant(np.float32(0.1234)))
                places = self.node("Transpose", self.node("NonZero", keeps))
                return self.node("Tanh", self.node("GatherND", other, places))
            case 17:
                return self.node("CumSum", x, self.constant(axis), reverse=self.random.randrange(2))
            case 18:
                return self.branch(x, other)
            case 19:
                return self.loop(x, other)
            case _:
                return self.node("Neg", x)

    def model(self, outputs: list[str]) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *value.shape[1:]])
            for name, value in self.inputs.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        )

    def grow(self) -> bytes:
        for _ in range(self.random.randint(3, 24)):
            kept = len(self.nodes)
            name = self.step()
            try:
                value = run_peer(self.model([name]), self.inputs)[name]
            except Exception:
                value = None
            if value is not None and value.size < 5000 and self.is_sound(value, self.nodes[kept:]):
                self.pool[name] = value
            else:
                del self.nodes[kept:]
        return self.model(list({self.pick(): None for _ in range(3)} | {[*self.pool][-1]: None}))

    def is_sound(self, value: Any, added: list[onnx.NodeProto]) -> bool:
        """ONNX Runtime departs from the standard when some operators are given no elements."""
        reads_empty = any(
            name in self.pool and self.pool[name].size == 0 for it in added for name in it.input
        )
        is_fragile = any(
            it.op_type.startswith(("Reduce", "MatMul", "Gemm", "Conv", "Concat", "Expand", "If"))
            for it in added
        )
        return bool(np.isfinite(value).all()) and not (reads_empty and is_fragile)


def check(seed: int) -> None:
    grower = Grower(seed)
    with tempfile.TemporaryDirectory() as folder:
        model, converted = Path(folder, "model.onnx"), Path(folder, "converted.onnx")
        model.write_bytes(grower.grow())
        expected = run_peer(model, grower.inputs)
        tolerance = dict.fromkeys(expected, 1e-4)
        compare(run_nervure(model, grower.inputs), expected, tolerance)
        nervure("convert", model, converted, "--optimize")
        compare(run_peer(converted, grower.inputs), expected, tolerance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500, help="how many graphs to try")
    arguments = parser.parse_args()
    check_all("random graphs", range(arguments.first, arguments.first + arguments.count), check)
