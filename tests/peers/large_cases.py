"""Writes the large models into a folder, as cases for the benchmarks: large_cases.py FOLDER."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from check_large_models import KOKORO, MINILM, VOICE, phonemes, speech, text
from distilgpt2 import write_distilgpt2
from huggingface_hub import hf_hub_download
from peer import Arrays, run_peer


def write(folder: Path, model: Path | str, inputs: Arrays, tolerance: float | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(model, folder / "model.onnx")
    expected = run_peer(Path(model), inputs)
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    np.savez(folder / "expected.npz", allow_pickle=False, **expected)
    (folder / "case.json").write_text(json.dumps({"tolerance": dict.fromkeys(expected, tolerance)}))


def main(folder: Path) -> None:
    resnet = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    image = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
    write(folder / "resnet-50", resnet, {"gpu_0/data_0": image}, 1e-3)
    tokens = {name: rows[:1] for name, rows in text(128).items()}
    write(folder / "minilm", hf_hub_download(MINILM, "onnx/model.onnx"), tokens, 1e-3)
    # Right engines differ this much. `check_large_models.py` has the closer check.
    quantised = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    write(folder / "minilm-quantised", quantised, tokens, 0.2)
    write(folder / "piper", hf_hub_download(*VOICE), phonemes(60), 1e-3)
    with tempfile.TemporaryDirectory() as scratch:
        write_distilgpt2(model := Path(scratch, "model.onnx"))
        prompt = {name: tokens[name] for name in ("input_ids", "attention_mask")}
        write(folder / "distilgpt2", model, prompt, 1e-4)
    # Rounding moves its phases in any engine. `check_large_models.py` checks the values.
    write(folder / "kokoro", hf_hub_download(KOKORO, "onnx/model.onnx"), speech(20), None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
