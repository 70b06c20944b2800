"""What the checks against other runtimes share."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Item = TypeVar("Item")

COMMAND = os.environ.get("NERVURE", "target/debug/nervure")


class MismatchError(Exception):
    """Nervure failed, or disagreed with its peer."""


class SkippedError(Exception):
    """The check can't be made on this item."""


def nervure(*arguments: object) -> str:
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise MismatchError(done.stderr.strip())
    return done.stdout


def run_nervure(model: Path, inputs: Arrays, *options: object) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, allow_pickle=False, **inputs)
        nervure("run", model, "--inputs", given, "--output", taken, *options)
        return dict(np.load(taken))


def run_peer(model: Path | bytes, values: Arrays, overridden: Container[str] = ()) -> Arrays:
    """Runs ONNX Runtime without optimisation, on those of `values` that are inputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options)
    optional = [port for port in session.get_overridable_initializers() if port.name in overridden]
    fed = {port.name: values[port.name] for port in session.get_inputs() + optional}
    results = session.run(None, fed)
    return {port.name: array(it) for port, it in zip(session.get_outputs(), results, strict=True)}


def array(value: Any) -> NDArray[Any]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([list(row.values()) for row in value], dtype=np.float32)
    result = np.asarray(value)
    return result.astype(str) if result.dtype == object else result


def compare(actual: Arrays, expected: Arrays, tolerance: Mapping[str, float | None]) -> None:
    """A float's tolerance is a share of the largest magnitude, or of 1. `None` skips values."""
    for name, bound in tolerance.items():
        ours, theirs = actual[name], expected[name]
        is_text = ours.dtype.kind == theirs.dtype.kind == "U"
        if ours.shape != theirs.shape or not (is_text or ours.dtype == theirs.dtype):
            kinds = f"{ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
            raise MismatchError(f"`{name}` is {kinds}")
        if bound is None or np.array_equal(ours, theirs):
            continue
        if ours.dtype.kind == "f":
            bound *= np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        if is_text or not np.allclose(1.0 * ours, 1.0 * theirs, 0, bound, equal_nan=True):
            raise MismatchError(f"`{name}` is {ours.ravel()[:8]}, not {theirs.ravel()[:8]}")


def check_all(
    what: str, items: Iterable[Item], check: Callable[[Item], None], expected_skips: int = 0
) -> None:
    """Checks each item, and exits with 1 if one fails or too many are skipped."""

    def outcome(item: Item) -> Exception | None:
        try:
            check(item)
        except Exception as error:
            print(f"{item}: {type(error).__name__}: {error}")
            return error
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(outcome, items))
    passed = outcomes.count(None)
    skipped = sum(isinstance(it, SkippedError) for it in outcomes)
    print(
        f"{what}: {passed} of {len(outcomes)} pass, {skipped} skipped of {expected_skips} expected"
    )
    if not passed or passed + skipped < len(outcomes) or skipped > expected_skips:
        sys.exit(1)
