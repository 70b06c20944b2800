"""Downloads a text encoder and two voices, and holds Nervure's outputs to ONNX Runtime's.

NERVURE names the command to check. The default is the debug build.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from peer import Arrays, MismatchError, check_all, compare, run_nervure, run_peer

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
GENERATOR = "/decoder/decoder/generator/"


def text(length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(1000, 30000, (2, length))
    mask = np.ones_like(ids)
    mask[1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> Arrays:
    return {
        "input": np.random.default_rng(length).integers(1, 120, (1, length)),
        "input_lengths": np.array([length]),
        # No noise, so that the result isn't random.
        "scales": np.array([0, 1, 0], np.float32),
    }


def cosine(a: NDArray[Any], b: NDArray[Any]) -> float:
    return float(np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b))


def check_exact(model: Path, inputs: Arrays) -> None:
    actual, expected = run_nervure(model, inputs), run_peer(model, inputs)
    compare(actual, expected, dict.fromkeys(expected, 1e-3))
    print(
        f"{model.name}: off by {max(np.abs(actual[it] - expected[it]).max() for it in actual):.1e}"
    )


def check_quantised(model: Path, inputs: Arrays) -> None:
    """One activation that rounds the other way moves all that follows it, in any engine.

    So the two engines must have a cosine of 0.99, and be closer to each other than quantising left
    ONNX Runtime to the float model. Nervure must be as close to that model as ONNX Runtime is.
    """
    actual, expected = run_nervure(model, inputs), run_peer(model, inputs)
    compare(actual, expected, dict.fromkeys(expected))
    exact = run_peer(Path(hf_hub_download(MINILM, "onnx/model.onnx")), inputs)
    (ours,), (theirs,), (truth,) = actual.values(), expected.values(), exact.values()
    apart, own_loss, their_loss = (
        1 - cosine(*it) for it in [(ours, theirs), (ours, truth), (theirs, truth)]
    )
    report = f"cosine distance {apart:.4f}; to floats {own_loss:.4f}, ONNX Runtime {their_loss:.4f}"
    print(f"{model.name}: {report}")
    if apart > min(their_loss, 0.01) or own_loss > 1.25 * their_loss:
        raise MismatchError(report)


def check(file: tuple[str, str]) -> None:
    model = Path(hf_hub_download(*file))
    for length in (9, 60):
        inputs = text(length) if file[0] == MINILM else phonemes(length)
        (check_quantised if "quantized" in model.name else check_exact)(model, inputs)


def check_fused() -> None:
    """MiniLM as ONNX Runtime's optimiser for transformers, and then its quantiser, leave it."""
    with tempfile.TemporaryDirectory() as folder:
        fused, quantised = Path(folder, "fused.onnx"), Path(folder, "fused_quantized.onnx")
        model = hf_hub_download(MINILM, "onnx/model.onnx")
        optimize_model(model, num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(
            str(fused)
        )
        quantize_dynamic(fused, quantised, extra_options={"DefaultTensorType": TensorProto.FLOAT})
        check_exact(fused, text(60))
        check_quantised(quantised, text(60))


def speech(length: int) -> Arrays:
    random = np.random.default_rng(length)
    return {
        "input_ids": np.pad(random.integers(1, 150, (1, length)), [(0, 0), (1, 1)]),
        "style": random.normal(0, 0.02, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def check_kokoro() -> None:
    """It sums its pitch into a phase of thousands of radians, and later takes the angles of a
    spectrum that is near 0. Each magnifies rounding in any engine.

    So the file runs whole, and is then compared with each of those two taken from ONNX Runtime.
    """
    path = Path(hf_hub_download(KOKORO, "onnx/model.onnx"))
    cuts = [GENERATOR + it for it in ("m_source/l_sin_gen/Sin_output_0", "Where_1_output_0")]
    ahead = ["/encoder/F0_proj/Conv_output_0", "/encoder/N_proj/Conv_output_0"]
    ahead += [GENERATOR + it for it in ("LeakyRelu_output_0", "STFT_output_0")]
    with tempfile.TemporaryDirectory() as folder:
        model, probed, cut = onnx.load(path), Path(folder, "probed.onnx"), Path(folder, "cut.onnx")
        ports = [helper.make_tensor_value_info(it, TensorProto.FLOAT, None) for it in ahead + cuts]
        model.graph.output.extend(ports)
        onnx.save(model, probed)
        for node in model.graph.node:
            node.output[:] = [f"{it}/unread" if it in cuts else it for it in node.output]
        del model.graph.output[-len(cuts) :]
        model.graph.input.extend(ports[-len(cuts) :])
        onnx.save(model, cut)
        for length in (9, 60):
            inputs = speech(length)
            expected = run_peer(probed, inputs)
            compare(run_nervure(path, inputs), expected, {"waveform": None})
            actual = run_nervure(cut, inputs | {it: expected[it] for it in cuts})
            for name, values in actual.items():
                share = np.abs(values - expected[name]).max() / np.abs(expected[name]).max()
                print(f"Kokoro's {name}: off by {share:.1e} of its largest magnitude")
            compare(actual, expected, dict.fromkeys(actual, 1e-3))


def check_quantised_kokoro() -> None:
    """Ahead of the phase, the engines must be far closer to each other than to the float model."""
    name, inputs = GENERATOR + "LeakyRelu_output_0", speech(9)
    with tempfile.TemporaryDirectory() as folder:
        quantised, exact = Path(folder, "model_quantized.onnx"), Path(folder, "model.onnx")
        for path in (quantised, exact):
            model = onnx.load(hf_hub_download(KOKORO, f"onnx/{path.name}"))
            model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
            onnx.save(model, path)
        expected = run_peer(quantised, inputs)[name]
        apart = 1 - cosine(run_nervure(quantised, inputs)[name], expected)
        loss = 1 - cosine(run_peer(exact, inputs)[name], expected)
    report = f"cosine distance {apart:.4f}; from ONNX Runtime to floats {loss:.4f}"
    print(f"Kokoro, quantised: {report}")
    if not apart <= min(loss / 10, 0.01):
        raise MismatchError(report)


if __name__ == "__main__":
    files = [(MINILM, "onnx/model.onnx"), (MINILM, "onnx/model_quantized.onnx"), VOICE]
    check_fused()
    check_kokoro()
    check_quantised_kokoro()
    check_all("large models", files, check)
