"""The models, and the checks, that the tests share."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray
from onnx import TensorProto, helper

from nervure import Graph, Model

Array = NDArray[Any]

ROOT = Path(__file__).parents[3]
CARTPOLE = ROOT / "assets/cartpole.onnx"
LEANING_RIGHT = np.array([[0.0, 0.0, 0.1, 0.5]], np.float32)

CORPUS = Path(os.environ.get("NERVURE_CORPUS", "no corpus"))
needs_corpus = pytest.mark.skipif("NERVURE_CORPUS" not in os.environ, reason="no NERVURE_CORPUS")


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same(actual: Any, expected: Any) -> None:
    """The same type, shape and bits."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def onnx_model(
    nodes: list[onnx.NodeProto],
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    **more: Any,
) -> onnx.ModelProto:
    graph = helper.make_graph(nodes, "test", inputs, outputs, **more)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)], ir_version=10)


def identity(dtype: Any, shape: list[int | str | None]) -> Model:
    g = Graph()
    g.output("y", g.op("Identity", g.input("x", dtype, shape)))
    return g.compile()


def arithmetic() -> Model:
    """Gives `a - b` as `difference`, and `a + b` under no name."""
    g = Graph()
    a, b = (g.input(name, np.float32, ["batch"]) for name in "ab")
    g.output("difference", a - b)
    g.output(None, a + b)
    return g.compile()


def wanderer(batch: int | str = "batch", seed: int = 0) -> Graph:
    """A policy that has a memory, and draws its action."""
    g = Graph("wanderer")
    seen = g.input("seen", np.float32, [batch, 3])
    memory = g.input("memory", np.float32, [batch, 5])
    thought = g.tanh(seen @ noise(3, 5, seed=seed) + memory @ noise(5, 5, seed=1))
    mean = thought @ noise(5, 2, seed=2)
    g.output("action", mean + g.op("RandomNormalLike", mean))
    g.output("next_memory", thought)
    return g


MEMORY = {"next_memory": "memory"}


def decoder() -> Graph:
    """A language model of 50 tokens, with one cache, whose ports are named as optimum's are."""
    g = Graph("decoder")
    ids = g.input("input_ids", np.int64, [1, "length"])
    past = g.input("past_key_values.0.key", np.float32, [1, "past", 16])
    new = g.gather(noise(50, 16), ids)
    present = g.concat([past, new], 1)
    attention = g.softmax(new @ g.transpose(present, [0, 2, 1]) / 16)
    g.output("logits", attention @ present @ noise(16, 50, seed=1))
    g.output("present.0.key", present)
    return g


def heavy(**options: Any) -> Model:
    """A model of 2 million multiply-adds for each row."""
    g = Graph()
    x = g.input("x", np.float32, ["batch", 512])
    for layer in range(8):
        x = g.tanh(x @ (noise(512, 512, seed=layer) / 20))
    g.output("y", x)
    return g.compile(**options)


def scaled_by_default() -> bytes:
    """Multiplies `x` by `scale`, which is an input with the default 2."""
    x, scale, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ("x", "scale", "y")
    )
    default = helper.make_tensor("scale", TensorProto.FLOAT, [1], [2.0])
    nodes = [helper.make_node("Mul", ["x", "scale"], ["y"])]
    return bytes(onnx_model(nodes, [x, scale], [y], initializer=[default]).SerializeToString())
