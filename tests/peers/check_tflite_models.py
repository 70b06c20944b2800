"""Holds the TFLite models of the corpus to LiteRT over many steps, and to their cases as ONNX."""

import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from peer import Arrays, MismatchError, check_all, compare, nervure, run_nervure, run_peer
from tflite import litert

STEPS = 100


def varied(inputs: Arrays) -> Arrays:
    """Each step's inputs are the case's, turned further along their last axis."""
    return {
        name: np.stack([np.roll(it, step, -1) for step in range(STEPS)])
        for name, it in inputs.items()
    }


def check_stream(model: Path, converted: Path, inputs: Arrays, notes: dict[str, Any]) -> None:
    pairs = [(pair["output"], pair["input"]) for pair in notes.get("state", [])]
    steps = varied(
        {name: it for name, it in inputs.items() if all(name != state for _, state in pairs)}
    )
    expected = litert.stream(litert.start(model.read_bytes(), delegates=True), steps, pairs)
    options = [word for pair in pairs for word in ("--feed-back", *pair)]
    actual = run_nervure(model, steps, "--stream", *options)
    once_saved = run_nervure(converted, steps, "--stream", *options)
    compare(once_saved, actual, notes["tolerance"])
    for step in range(STEPS):
        try:
            compare(litert.at(actual, step), litert.at(expected, step), notes["tolerance"])
        except MismatchError as error:
            raise MismatchError(f"in step {step}, {error}") from None


def check_parts(model: Path, inputs: Arrays, report: dict[str, Any], folder: Path) -> None:
    """Cuts the model in two, and has ONNX Runtime give the whole's results from the parts."""
    count, saved = report["operator_count"], folder / "part.onnx"
    cut, values = random.Random(model.parent.name).randrange(1, count), dict(inputs)
    for operators in (f"0-{cut - 1}", f"{cut}-{count - 1}"):
        nervure("extract", model, saved, "--operators", operators)
        onnx.checker.check_model(saved)
        values |= run_peer(saved, values)
    check_case(model, values)


def check_case(model: Path, outputs: Arrays) -> None:
    tolerance = json.loads(model.with_name("case.json").read_text())["tolerance"]
    compare(outputs, dict(np.load(model.with_name("expected.npz"))), tolerance)


def check(case: Path) -> None:
    model, inputs = case / "model.tflite", dict(np.load(case / "inputs.npz"))
    notes = json.loads((case / "case.json").read_text())
    report = json.loads(nervure("inspect", model, "--json"))["subgraphs"][0]
    has_variables = any(port.get("variable") for port in report["inputs"])
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "converted.onnx")
        for options in ([], ["--optimize"]):
            nervure("convert", model, converted, *options)
            onnx.checker.check_model(converted)
            check_case(model, run_peer(converted, inputs))
        if not has_variables:
            check_parts(model, inputs, report, Path(folder))
        if has_variables or notes.get("state"):
            check_stream(model, converted, inputs, notes)


if __name__ == "__main__":
    check_all(
        "TFLite models", sorted(Path(os.environ["NERVURE_CORPUS"], "tflite").iterdir()), check
    )
