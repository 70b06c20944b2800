"""Checks language models against ONNX Runtime: check_decoding.py [FOLDER].

With no folder, it checks the operators that decoders use, and two tiny decoders. With the one that
`export_decoders.sh` wrote, it checks those real models. NERVURE names the command, and the example
`decode` must be built beside it: `cargo build --bin nervure --example decode`.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from peer import COMMAND, Arrays, MismatchError, check_all, compare, run_nervure, run_peer

DECODE = Path(COMMAND).parent / "examples" / "decode"
Check = tuple[str, Callable[[], None]]


def noise(seed: int, *shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def packed(seed: int, *shape: int) -> NDArray[np.uint8]:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def check_node(
    operator: str,
    attributes: dict[str, Any],
    operands: list[NDArray[Any] | None],
    constants: Container[int],
    outputs: int = 1,
) -> None:
    names = ["" if value is None else f"x{at}" for at, value in enumerate(operands)]
    given = {name: value for name, value in zip(names, operands, strict=True) if value is not None}
    fed = {name: value for name, value in given.items() if names.index(name) not in constants}
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain="com.microsoft", **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(it, name) for name, it in given.items() if name not in fed],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        path.write_bytes(model.SerializeToString())
        compare(run_nervure(path, fed), run_peer(path, fed), dict.fromkeys(results, 1e-5))


def group_query_checks() -> Iterator[Check]:
    forms: list[dict[str, Any]] = [
        {},
        {"do_rotary": 1, "scale": 0.3},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": True},
        {"do_rotary": 1, "pairs": 8, "packed": True},
        {"do_rotary": 1, "positions": True},
        {"local_window_size": 5},
        {"softcap": 1.5, "local_window_size": 1},
        {"bias": True},
        {"width": 24},
    ]
    # New tokens, the length of the old cache, and each row's tokens in all.
    runs = [
        (40, 0, [40, 40]),
        (1, 37, [38, 38]),
        (6, 20, [26]),
        (1, 20, [21, 9]),
        (1, 50, [31]),
        (7, 50, [7]),
    ]
    for form, (steps, cached, totals) in itertools.product(forms, runs):
        attributes = {"num_heads": 6, "kv_num_heads": 2} | form
        batch, width = len(totals), attributes.pop("width", 32)
        parts: list[NDArray[Any] | None] = [
            noise(seed, batch, steps, heads * width) for seed, heads in enumerate([6, 2, 2])
        ]
        if attributes.pop("packed", False):
            parts = [noise(0, batch, steps, 10 * width), None, None]
        parts += [noise(seed, batch, 2, cached, width) for seed in (3, 4)]
        parts += [np.array(totals, np.int32) - 1, np.array(max(totals), np.int32)]
        angles = noise(5, 64, attributes.pop("pairs", width // 2))
        parts += [np.cos(angles), np.sin(angles)] if "do_rotary" in form else [None, None]
        positions = np.tile(np.arange(steps) + max(totals) - steps + 3, (batch, 1))
        parts.append(positions if attributes.pop("positions", False) else None)
        parts.append(noise(6, 1, 6, steps, max(totals)) if attributes.pop("bias", False) else None)
        check = partial(check_node, "GroupQueryAttention", attributes, parts, range(7, 9), 3)
        yield f"GroupQueryAttention {form} {steps} {cached} {totals}", check


def operator_checks() -> Iterator[Check]:
    yield from group_query_checks()
    rotations: list[tuple[dict[str, int], tuple[int, ...], int]] = [
        ({}, (2, 5, 48), 8),
        ({"interleaved": 1}, (2, 3, 5, 16), 8),
        ({"num_heads": 3, "rotary_embedding_dim": 8}, (2, 5, 48), 4),
    ]
    starts = [np.array([7]), np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])]
    for (attributes, shape, pairs), positions in itertools.product(rotations, starts):
        inputs = [noise(0, *shape), positions, noise(1, 20, pairs), noise(2, 20, pairs)]
        check = partial(check_node, "RotaryEmbedding", attributes, inputs, range(2, 4))
        yield f"RotaryEmbedding {attributes} {positions.shape}", check
    for bits, has_zeros in itertools.product([2, 4, 8], [False, True]):
        sizes = {"bits": bits, "block_size": 32}
        zeros = packed(2, 9, -(-3 * bits // 8)) if has_zeros else None
        indices = np.array([[0, 8, -2], [3, 9, -10]])
        inputs = [packed(0, 9, 12 * bits), indices, noise(1, 9, 3), zeros]
        check = partial(check_node, "GatherBlockQuantized", sizes, inputs, range(0))
        yield f"GatherBlockQuantized {bits} {has_zeros}", check
        inputs = [noise(3, 2, 5, 96), packed(0, 9, 3, 4 * bits), noise(1, 9, 3), zeros]
        inputs += [None, noise(4, 9)]
        check = partial(check_node, "MatMulNBits", sizes | {"K": 96, "N": 9}, inputs, range(1, 6))
        yield f"MatMulNBits {bits} {has_zeros}", check
    for kind, has_zeros in itertools.product([TensorProto.INT4, TensorProto.UINT4], [False, True]):
        dtype = helper.tensor_dtype_to_np_dtype(kind)
        zeros = packed(2, 9, 3).astype(dtype) if has_zeros else None
        inputs = [packed(0, 9, 80).astype(dtype), np.array([[0, 8, -2]]), noise(1, 9, 3), zeros]
        check = partial(check_node, "GatherBlockQuantized", {"block_size": 32}, inputs, [0, 2, 3])
        yield f"GatherBlockQuantized {dtype} {has_zeros}", check


class Peer:
    """A decoder in ONNX Runtime, with its caches fed back by hand."""

    def __init__(self, model: Path, width: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(model, options)
        self.empty = {
            port.name: np.zeros((1, port.shape[1], 0, width), np.float32)
            for port in self.session.get_inputs()
            if port.name.startswith("past_key_values.")
        }

    def inputs(self, tokens: list[int], cached: int, others: Arrays) -> Arrays:
        values = self.empty | others
        values["input_ids"] = np.array([tokens[cached:]])
        values["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        values["position_ids"] = np.arange(cached, len(tokens))[None]
        return {port.name: values[port.name] for port in self.session.get_inputs()}

    def run(self, inputs: Arrays) -> Arrays:
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))

    def say(self, prompt: list[int], count: int, others: Arrays) -> list[int]:
        tokens, cached = list(prompt), 0
        for _ in range(count):
            outputs = self.run(self.inputs(tokens, cached, others))
            others, cached = others | fed_back(outputs), len(tokens)
            tokens.append(int(outputs["logits"][0, -1].argmax()))
        return tokens[len(prompt) :]


def fed_back(outputs: Arrays) -> Arrays:
    return {name.replace("present.", "past_key_values."): it for name, it in outputs.items()}


def check_tokens(model: Path, width: int, prompt: list[int], count: int, others: Arrays) -> None:
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "given.npz")
        np.savez(given, allow_pickle=False, prompt=np.array(prompt), **others)
        done = subprocess.run([DECODE, "say", model, given, str(count)], capture_output=True)
    if done.returncode != 0:
        raise MismatchError(done.stderr.decode())
    ours, theirs = json.loads(done.stdout), Peer(model, width).say(prompt, count, others)
    if ours != theirs:
        raise MismatchError(f"it says {ours}, not {theirs}")


def check_perplexity(model: Path, width: int, page: list[int]) -> None:
    def perplexity(outputs: Arrays) -> float:
        logits = outputs["logits"][0, :-1].astype(np.float64)
        chosen = logits[np.arange(len(logits)), page[1:]]
        return float(np.exp(np.mean(np.logaddexp.reduce(logits, axis=1) - chosen)))

    peer = Peer(model, width)
    inputs = peer.inputs(page, 0, {})
    ours, theirs = perplexity(run_nervure(model, inputs)), perplexity(peer.run(inputs))
    print(f"perplexity over {len(page)} tokens: {ours:.3f}, and {theirs:.3f} in ONNX Runtime")
    if not abs(ours / theirs - 1) <= 0.01:
        raise MismatchError("the perplexities differ by more than 1%")


def check_translation(folder: Path, source: Arrays, prompt: list[int]) -> None:
    """An encoder, a first step that makes its keys and values, and then the cached decoder."""
    encoded = run_nervure(folder / "encoder_model.onnx", source)["last_hidden_state"]
    masks = {"encoder_" + name: it for name, it in source.items() if name == "attention_mask"}
    first = masks | {"input_ids": np.array([prompt]), "encoder_hidden_states": encoded}
    caches = fed_back(run_nervure(folder / "decoder_model.onnx", first))
    others = masks | {name: it for name, it in caches.items() if ".encoder." in name}
    check_tokens(folder / "decoder_with_past_model.onnx", 64, prompt, 32, others)


def tiny_checks(folder: Path) -> Iterator[Check]:
    subprocess.run([DECODE, "write", folder], check=True)
    page = [int(token) for token in np.random.default_rng(0).integers(0, 200, 300)]
    yield "tokens", partial(check_tokens, folder / "optimum.onnx", 16, page[:60], 128, {})
    yield "perplexity", partial(check_perplexity, folder / "genai.onnx", 16, page)


def real_checks(folder: Path) -> Iterator[Check]:
    tokens = json.loads((folder / "tokens.json").read_text())
    for name, count in [("f32", 128), ("distilgpt2", 64)]:
        model = folder / name / "model.onnx"
        yield name, partial(check_tokens, model, 64, tokens[name][:70], count, {})
    yield "int4", partial(check_perplexity, folder / "int4/model.onnx", 64, tokens["f32"][:600])
    ids = np.array([[*tokens["flan-t5-small"][:60], 1]])
    text = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    yield "flan-t5-small", partial(check_translation, folder / "flan-t5-small", text, [0])
    sound = {"input_features": 0.3 * noise(0, 1, 80, 3000)}
    yield "whisper-tiny", partial(check_translation, folder / "whisper-tiny", sound, [50258])


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if arguments:
            checks = dict(real_checks(Path(arguments[0])))
        else:
            checks = dict([*operator_checks(), *tiny_checks(Path(scratch))])
        check_all("decoding", checks, lambda name: checks[name]())


if __name__ == "__main__":
    main(sys.argv[1:])
