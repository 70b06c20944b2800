"""Prints how far an option moves each policy's outputs: measure_rounding.py FOLDER OPTION."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

NERVURE = os.environ.get("NERVURE", "target/debug/nervure")


def outputs(case: Path, *options: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "out.npz")
        files = [case / "model.onnx", f"--inputs={case / 'inputs.npz'}", f"--output={written}"]
        subprocess.run(
            [NERVURE, "run", *map(str, files), *options], check=True, stdout=subprocess.DEVNULL
        )
        return dict(np.load(written))


def errors(case: Path, option: str) -> tuple[float, float, float]:
    """The largest and the mean change of a float, and the share of integers that change.

    A float's change is a share of its output's largest magnitude, or of 1.
    """
    exact, rounded = outputs(case), outputs(case, option)
    largest = mean = flipped = 0.0
    for name, values in exact.items():
        if values.size > 0 and values.dtype.kind == "f":
            change = np.abs(rounded[name] - values) / np.abs(values).max(initial=1)
            largest, mean = max(largest, change.max()), max(mean, change.mean())
        elif values.size > 0:
            flipped = max(flipped, np.mean(rounded[name] != values))
    return largest, mean, flipped


if __name__ == "__main__":
    found = [(errors(case, sys.argv[2]), case.name) for case in Path(sys.argv[1]).iterdir()]
    for (largest, mean, flipped), name in sorted(found):
        print(f"largest {largest:.1e}, mean {mean:.1e}, {flipped:.0%} of integers: {name}")
