"""Prints how far f16 weights move each policy's float outputs: measure_half_weights.py FOLDER."""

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


def error(case: Path) -> float:
    """The largest change, as a share of its output's largest magnitude, or of 1."""
    exact, rounded = outputs(case), outputs(case, "--half-weights")
    return max(
        (
            float(np.abs(rounded[name] - values).max() / np.abs(values).max(initial=1))
            for name, values in exact.items()
            if values.dtype.kind == "f" and values.size > 0
        ),
        default=0,
    )


if __name__ == "__main__":
    for size, name in sorted((error(case), case.name) for case in Path(sys.argv[1]).iterdir()):
        print(f"{size:.1e} {name}")
