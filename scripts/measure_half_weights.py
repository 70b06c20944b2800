"""Prints how far f16 weights move each policy's float outputs: measure_half_weights.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from peer import run_nervure


def error(case: Path) -> float:
    """The largest change, as a share of its output's largest magnitude, or of 1."""
    model, inputs = case / "model.onnx", dict(np.load(case / "inputs.npz"))
    exact, rounded = run_nervure(model, inputs), run_nervure(model, inputs, "--half-weights")
    return max(
        (
            float(np.abs(rounded[name] - own).max() / np.abs(own).max(initial=1))
            for name, own in exact.items()
            if own.dtype.kind == "f" and own.size > 0
        ),
        default=0,
    )


if __name__ == "__main__":
    for size, name in sorted((error(case), case.name) for case in Path(sys.argv[1]).iterdir()):
        print(f"{size:.1e} {name}")
