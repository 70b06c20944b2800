"""Writes distilgpt2 as ONNX, since its publisher has only the weights.

The graph is spelled out as PyTorch exports GPT-2 with eager attention: an open length, layer norms
and GELU in pieces, and a causal mask that is sliced from a constant.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from peer import Arrays

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, POSITIONS, VOCABULARY = 6, 12, 768, 1024, 50257
LEAST = np.finfo(np.float32).min


def read_weights() -> Arrays:
    """The `f32` tensors of a safetensors file: a header's length, the header, and their bytes."""
    data = Path(hf_hub_download(REPOSITORY, "model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name.removeprefix("transformer."): np.frombuffer(
            data, np.float32, int(np.prod(entry["shape"])), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


class Writer:
    def __init__(self) -> None:
        self.weights = read_weights()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def operand(self, value: Any) -> str:
        """A tensor's name, or else a new constant. A Python float becomes an `f32`."""
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name, operands = f"t{len(self.nodes)}", [self.operand(it) for it in inputs]
        self.nodes.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def norm(self, x: str, name: str) -> str:
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
        unit = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 1e-5)))
        scaled = self.op("Mul", unit, self.weights[f"{name}.weight"])
        return self.op("Add", scaled, self.weights[f"{name}.bias"])

    def dense(self, x: str, name: str) -> str:
        matrix, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        rows = self.op("Gemm", self.op("Reshape", x, [-1, len(matrix)]), matrix, bias)
        return self.op("Reshape", rows, [1, -1, len(bias)])

    def gelu(self, x: str) -> str:
        inner = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
        gate = self.op("Add", self.op("Tanh", self.op("Mul", inner, (2 / np.pi) ** 0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, 0.5), gate)

    def attention(self, x: str, name: str, causal: str, padding: str) -> str:
        projected, parts = self.dense(x, f"{name}.c_attn"), [f"{name}.{it}" for it in "qkv"]
        self.nodes.append(helper.make_node("Split", [projected], parts, axis=2))
        queries, keys, values = (
            self.op("Transpose", self.op("Reshape", part, [0, 0, HEADS, WIDTH // HEADS]), perm=perm)
            for part, perm in zip(parts, [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]], strict=True)
        )
        scores = self.op("Div", self.op("MatMul", queries, keys), (WIDTH // HEADS) ** 0.5)
        scores = self.op("Add", self.op("Where", causal, scores, LEAST), padding)
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        merged = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        return self.dense(merged, f"{name}.c_proj")

    def logits(self) -> str:
        length = self.op("Gather", self.op("Shape", "input_ids"), 1)
        ends = self.op("Expand", length, [2])
        triangle = np.tri(POSITIONS, dtype=bool)[None, None]
        causal = self.op("Slice", triangle, [0, 0], ends, [2, 3])
        flags = self.op("Unsqueeze", "attention_mask", [1, 2])
        hidden = self.op("Sub", 1.0, self.op("Cast", flags, to=TensorProto.FLOAT))
        padding = self.op("Mul", hidden, LEAST)
        words = self.op("Gather", self.weights["wte.weight"], "input_ids")
        places = self.op("Gather", self.weights["wpe.weight"], self.op("Range", 0, length, 1))
        x = self.op("Add", words, places)
        for name in (f"h.{layer}" for layer in range(LAYERS)):
            normed = self.norm(x, f"{name}.ln_1")
            x = self.op("Add", x, self.attention(normed, f"{name}.attn", causal, padding))
            wide = self.gelu(self.dense(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"))
            x = self.op("Add", x, self.dense(wide, f"{name}.mlp.c_proj"))
        return self.op("MatMul", self.norm(x, "ln_f"), self.weights["wte.weight"].T)


def write_distilgpt2(path: Path) -> None:
    writer = Writer()
    writer.nodes.append(helper.make_node("Identity", [writer.logits()], ["logits"]))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, "length"])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, "length", VOCABULARY])
    graph = helper.make_graph(writer.nodes, "distilgpt2", inputs, [output], writer.constants)
    opsets = [helper.make_opsetid("", 14)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
