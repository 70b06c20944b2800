"""Downloads a text encoder and a voice, and holds Nervure's outputs to ONNX Runtime's.

Set NERVURE to a release build of the command.
"""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from peer import Arrays, MismatchError, check_all, compare, run_nervure, run_peer

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICES = "rhasspy/piper-voices"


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


def check(file: tuple[str, str]) -> None:
    model = Path(hf_hub_download(*file))
    for length in (9, 60):
        inputs = text(length) if file[0] == MINILM else phonemes(length)
        actual, expected = run_nervure(model, inputs), run_peer(model, inputs)
        ((name, own),) = actual.items()
        is_quantised = "quantized" in model.name
        compare(actual, expected, {name: None if is_quantised else 1e-3})
        theirs = expected[name]
        cosine = np.sum(own * theirs) / np.linalg.norm(own) / np.linalg.norm(theirs)
        print(
            f"{model.name}, length {length}: off by {np.abs(own - theirs).max():.1e}, cosine {cosine:.6f}"
        )
        # One activation that rounds the other way moves all that follows, so direction is compared.
        if cosine < 0.99:
            raise MismatchError(f"the cosine is {cosine}")


if __name__ == "__main__":
    files = [
        (MINILM, "onnx/model.onnx"),
        (MINILM, "onnx/model_quantized.onnx"),
        (VOICES, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ]
    check_all("large models", files, check)
