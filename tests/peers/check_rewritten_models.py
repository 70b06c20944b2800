"""Has ONNX Runtime's optimiser and quantiser rewrite each corpus model, and runs what they save."""

import json
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from peer import Arrays, MismatchError, SkippedError, check_all, compare, run_nervure, run_peer

GROUPS = ("policies", "models", "exports")
# The forms that ONNX Runtime itself can't make or run, such as a quantised tree or `f16` model.
EXPECTED_SKIPS = 36


class Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Arrays) -> None:
        self.left = [inputs]

    def get_next(self) -> Arrays | None:
        return self.left.pop() if self.left else None


def rewrite(how: str, model: Path, saved: Path, inputs: Arrays) -> None:
    if how == "optimised":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(saved)
        options.log_severity_level = 4
        onnxruntime.InferenceSession(model.read_bytes(), options)
    elif how == "dynamic":
        # An LSTM's weights are always signed. With all 8 bits, ONNX Runtime's products of them can
        # saturate on AVX2, and what it expects would depend on the CPU.
        quantization.quantize_dynamic(
            saved.with_name("copy.onnx"),
            saved,
            weight_type=quantization.QuantType.QUInt8,
            reduce_range=True,
        )
    else:
        quantization.quantize_static(
            saved.with_name("copy.onnx"),
            saved,
            Examples(inputs),
            quantization.QuantFormat[how],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
        )


def check(job: tuple[Path, str]) -> None:
    case, how = job
    inputs, exact = dict(np.load(case / "inputs.npz")), dict(np.load(case / "expected.npz"))
    tolerance = json.loads((case / "case.json").read_text())["tolerance"]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "model.onnx")
        # The quantiser writes beside the model that it reads.
        saved.with_name("copy.onnx").write_bytes((case / "model.onnx").read_bytes())
        try:
            rewrite(how, case / "model.onnx", saved, inputs)
            expected = run_peer(saved, inputs)
        except Exception as error:
            raise SkippedError("ONNX Runtime can't make or run this form") from error
        actual = run_nervure(saved, inputs)
    if how == "optimised":
        compare(actual, expected, tolerance)
        return
    # A code that rounds the other way spreads, by about as much as quantising did. So a result must
    # be that near to ONNX Runtime's, or else nearer to the float model's than ONNX Runtime's is.
    for name, bound in tolerance.items():
        theirs = expected[name]
        if bound is not None and theirs.dtype.kind in "fi" and theirs.shape == exact[name].shape:
            scale = np.abs(theirs).max(initial=1) if theirs.dtype.kind == "f" else 1
            bound = max(bound, float(np.abs(theirs - exact[name]).max(initial=0) / scale))
        try:
            compare(actual, expected, {name: bound})
        except MismatchError:
            compare(actual, exact, {name: bound})


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    corpus = Path(os.environ["NERVURE_CORPUS"])
    cases = sorted(it for group in GROUPS for it in (corpus / group).iterdir())
    # The quantiser may never finish with a model that is quantised already.
    floats = [it for it in cases if b"uantizeLinear" not in (it / "model.onnx").read_bytes()]
    jobs = [(case, "optimised") for case in cases]
    jobs += [(case, how) for case in floats for how in ("dynamic", "QOperator", "QDQ")]
    check_all("rewritten models", jobs, check, EXPECTED_SKIPS)
