"""Holds each operator that Nervure reads from TFLite to LiteRT, on small generated models.

Each model runs for several steps as it is, and again with its inputs' sizes left open and every
default written out. ONNX Runtime also runs what `nervure convert` writes. An argument picks models
by name.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from peer import Arrays, check_all, compare, nervure, run_nervure, run_peer
from tflite import (
    detection,
    elementwise,
    layers,
    litert,
    moving,
    ranks,
    resizing,
    scales,
    spectra,
    stateful,
)
from tflite.build import Model
from tflite.cases import CASES, Case

FAMILIES = (detection, elementwise, layers, moving, ranks, resizing, scales, spectra, stateful)
MANUAL = Path(__file__).parents[2] / "docs/tflite.md"
# Its kernel takes the size of its result from the file.
NEEDS_FIXED_SIZES = "Convolution2DTransposeBias"
# The cases that skipped the run with open sizes for that reason, and how many may.
NOT_OPENED: list[str] = []
MOST_NOT_OPENED = 4


def settle_shapes(model: Model) -> None:
    """Gives the main subgraph's results their shapes in LiteRT, as a converter does."""
    interpreter = litert.start(model.encoded(), delegates=False)
    litert.step(interpreter, litert.at(model.inputs, 0))
    written = {index for operator in model.main.stored.operators for index in operator.outputs}
    for found in interpreter.get_tensor_details():
        if found["index"] in written:
            model.main.stored.tensors[found["index"]].shape = found["shape"].tolist()


def open_sizes(model: Model) -> None:
    for index in model.main.stored.inputs:
        tensor = model.main.stored.tensors[index]
        if len(tensor.shape) > 1 and model.inputs[tensor.name].dtype != np.int32:
            tensor.shapeSignature = (
                tensor.shapeSignature or [-1] * (len(tensor.shape) - 1) + tensor.shape[-1:]
            )


def bounds(case: Case, model: Model, expected: Arrays) -> dict[str, float | None]:
    coded = {tensor.name for tensor in model.main.stored.tensors if tensor.quantization}
    return {
        name: case.share if value.dtype.kind == "f" else case.codes * (name in coded)
        for name, value in expected.items()
    }


def built(case: Case) -> Model:
    model = Model(case.name, case.fill)
    if case.settles and not case.delegates:
        settle_shapes(model)
    return model


def check(case: Case) -> None:
    model = built(case)
    encoded = model.encoded()
    expected = litert.stream(litert.start(encoded, delegates=case.delegates), model.inputs)
    tolerance = bounds(case, model, expected)
    with tempfile.TemporaryDirectory() as folder:
        path, converted = Path(folder, "model.tflite"), Path(folder, "model.onnx")
        path.write_bytes(encoded)
        compare(run_nervure(path, model.inputs, "--stream"), expected, tolerance)
        nervure("convert", path, converted)
        compare(run_peer(converted, litert.at(model.inputs, 0)), litert.at(expected, 0), tolerance)
        if NEEDS_FIXED_SIZES in model.operators:
            NOT_OPENED.append(case.name)
            return
        open_sizes(model)
        path.write_bytes(model.encoded(with_defaults=True))
        compare(run_nervure(path, model.inputs, "--stream"), expected, tolerance)


def unchecked_operators() -> set[str]:
    """A test holds the manual's list to the importer's."""
    listed = MANUAL.read_text().split("-->")[1].split("<!--")[0]
    checked = {name for case in CASES for name in Model(case.name, case.fill).operators}
    return set(re.findall(r"`(\w+)`", listed)) ^ checked


if __name__ == "__main__":
    wanted = sys.argv[1] if sys.argv[1:] else ""
    check_all("TFLite operators", [case for case in CASES if wanted in case.name], check)
    print(f"{len(NOT_OPENED)} of them skipped the run with open sizes")
    if len(NOT_OPENED) > MOST_NOT_OPENED:
        sys.exit(f"only {MOST_NOT_OPENED} may skip it, but these did: {sorted(NOT_OPENED)}")
    if missing := unchecked_operators():
        sys.exit(f"these are listed or checked, but not both: {sorted(missing)}")
