"""Prints the figures of docs/python.md. It needs a release build of the package, and onnxruntime.

The rivals take short turns. A time is the median of all turns, and a ratio is the median of each
turn's ratio. Rust's time is that of `nervure bench` from the same package, on the same core, so
both languages run the same machine code.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import nervure

CROWD = [
    "godot-ball-chase",
    "mlagents-3dball",
    "mlagents-hallway",
    "mlagents-sorter",
    "mlagents-walker",
    "lite3-himloco",
]

# Gives the seconds for one call, over a turn of some length.
Clock = Callable[[float], float]


def rows_of(case: Path, rows: int) -> dict[str, Any]:
    inputs = np.load(case / "inputs.npz")
    return {name: np.resize(inputs[name], (rows, *inputs[name].shape[1:])) for name in inputs}


def python_clock(statement: str, **names: object) -> Clock:
    timer = timeit.Timer(statement, globals=names)
    timer.timeit(2)
    once = min(timer.repeat(3, 1))
    calls = max(1, int(200e-6 / once))
    return lambda seconds: (
        statistics.median(timer.repeat(max(1, int(seconds / (calls * once))), calls)) / calls
    )


def rust_clock(model: Path, inputs: Path, seconds: float) -> float:
    line = ["bench", str(model), "--inputs", str(inputs), "--seconds", str(seconds), "--json"]
    printed = subprocess.check_output([sys.executable, "-m", "nervure", *line])
    return float(json.loads(printed)["median_ns"]) * 1e-9


def race(clocks: Sequence[Clock], turns: int, seconds: float) -> NDArray[np.float64]:
    """Gives a row of times for each clock, with a column for each turn."""
    return np.array([[clock(seconds) for clock in clocks] for _ in range(turns)]).T


def shown(times: NDArray[np.float64]) -> str:
    seconds = np.median(times)
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds * 1e3:.3g} ms"


def one_agent(case: Path, turns: int, seconds: float) -> None:
    model, feed = case / "model.onnx", rows_of(case, 1)
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    sessions = {
        "ONNX Runtime, by default": onnxruntime.InferenceSession(model),
        "ONNX Runtime, on one thread": onnxruntime.InferenceSession(model, one_thread),
        "`nervure.InferenceSession`": nervure.InferenceSession(model),
    }
    clocks = [python_clock("s.run(None, feed)", s=s, feed=feed) for s in sessions.values()]
    native = nervure.Model.load(model).session()
    times = race([*clocks, python_clock("s.run(feed)", s=native, feed=feed)], turns, seconds)
    print(f"| One `{case.name}` agent | Time | Times faster |\n|---|--:|--:|")
    for name, time in zip([*sessions, "`nervure.Session`"], times, strict=True):
        print(f"| {name} | {shown(time)} | {np.median(times[:2].min(0) / time):.2f} |")


def crowd(case: Path, turns: int, seconds: float) -> None:
    model, feed = nervure.Model.load(case / "model.onnx"), rows_of(case, 4096)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), **feed)
        clocks: list[Clock] = [
            partial(rust_clock, case / "model.onnx", inputs),
            python_clock("s.run(feed)", s=model.session(), feed=feed),
            python_clock("c.run(feed)", c=model.crowd(), feed=feed),
        ]
        rust, *others = race(clocks, turns, seconds)
    cells = " | ".join(f"{shown(time)} ({np.median(time / rust) - 1:+.1%})" for time in others)
    print(f"| {case.name} | {shown(rust)} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", nargs="*", default=CROWD, help="the cases of 4,096 rows to time")
    parser.add_argument("--turns", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of a turn")
    arguments = parser.parse_args()
    policies = arguments.corpus / "policies"
    one_agent(policies / "godot-ball-chase", arguments.turns, arguments.seconds)
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print(
        "\n| 4,096 rows | Rust's `Session::run` | `Session.run` | `Crowd.run` |\n|---|--:|--:|--:|"
    )
    for name in arguments.only:
        crowd(policies / name, arguments.turns, arguments.seconds)


if __name__ == "__main__":
    main()
