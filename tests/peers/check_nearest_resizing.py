"""Holds nearest resizing to ONNX Runtime's pixels, for all pairs of sizes to 64 in every mode.

NERVURE names the command to check. The default is the debug build.
"""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import parser
from peer import MismatchError, check_all, run_nervure, run_peer

MOST = 64
MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@dataclass
class Sweep:
    opset: int
    # It resizes `x` by `region`, and by `size` or `scale`.
    node: str
    only_enlarges: bool = False


def model(sweep: Sweep) -> onnx.ModelProto:
    """For each pair of sizes, a row of the pixels that are picked, and then of -1."""
    return parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {sweep.opset}]>
        sweep (float[n, {MOST}] kept, int64[n, 1] sizes, float[n, 1] scales, float[{MOST}] pixels,
               float[{MOST}] filler, int64[{MOST}] row) => (float[n, {MOST}] picks)
        <float[2] region = {{0.25, 1}}>
        {{
            picks = Scan (kept, sizes, scales) <num_scan_inputs = 3, body =
                pair (float[{MOST}] flags, int64[1] size, float[1] scale) => (float[{MOST}] y) {{
                    is_kept = Cast <to = 9> (flags)
                    x = Compress (pixels, is_kept)
                    resized = {sweep.node}
                    filled = Concat <axis = 0> (resized, filler)
                    y = Gather (filled, row)
                }}>
        }}""")


def check(sweep: Sweep) -> None:
    pairs = np.array(list(itertools.product(range(1, MOST + 1), repeat=2)))
    old, new = pairs.T
    # At a scale of 1 ONNX Runtime ignores the region, against the specification.
    is_swept = old != new if "crop" in sweep.node else (new >= old) | (not sweep.only_enlarges)
    old, new = old[is_swept, None], new[is_swept, None]
    inputs = {
        "kept": (np.arange(MOST) < old).astype(np.float32),
        "sizes": new,
        "scales": (new / old).astype(np.float32),
        "pixels": np.arange(MOST, dtype=np.float32),
        "filler": np.full(MOST, -1, np.float32),
        "row": np.arange(MOST),
    }
    if "crop" in sweep.node:
        is_changed = (inputs["scales"] * old.astype(np.float32)).astype(int) != old
        inputs |= {name: inputs[name][is_changed[:, 0]] for name in ("kept", "sizes", "scales")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.onnx")
        onnx.save(model(sweep), path)
        actual, expected = (run(path, inputs)["picks"] for run in (run_nervure, run_peer))
    if (wrong := np.flatnonzero((actual != expected).any(axis=1))).size:
        first = f"{inputs['kept'][wrong[0]].sum():.0f} to {inputs['sizes'][wrong[0], 0]}"
        raise MismatchError(f"{wrong.size} pairs of sizes differ, such as {first}")


def sweeps() -> list[Sweep]:
    found = [Sweep(9, "Upsample (x, scale)", only_enlarges=True), Sweep(10, "Resize (x, scale)")]
    for mapping, rounding in itertools.product(MAPPINGS, ROUNDINGS):
        modes = f'coordinate_transformation_mode = "{mapping}", nearest_mode = "{rounding}"'
        for target in ("scale", '"", size'):
            found.append(Sweep(19, f"Resize <{modes}> (x, region, {target})"))
    return found


if __name__ == "__main__":
    # It warns of each deprecated mode.
    onnxruntime.set_default_logger_severity(3)
    check_all("nearest resizing", sweeps(), check)
