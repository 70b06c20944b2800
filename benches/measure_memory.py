"""Prints the peak memory of loading and running each large case: measure_memory.py FOLDER."""

import os
import subprocess
import sys
from pathlib import Path

NERVURE = os.environ.get("NERVURE", "target/release/nervure")
IMPORTS = "import sys, numpy, onnxruntime as ort"
PEER = f"""{IMPORTS}
options = ort.SessionOptions()
options.intra_op_num_threads = 1
ort.InferenceSession(sys.argv[1], options).run(None, dict(numpy.load(sys.argv[2])))
"""


def peak_mebibytes(*command: str | Path) -> int:
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return usage.ru_maxrss // 1024


def main(folder: Path) -> None:
    python = peak_mebibytes(sys.executable, "-c", IMPORTS)
    print("| Workload | Nervure | ONNX Runtime |\n|---|--:|--:|")
    for case in sorted(folder.iterdir()):
        model, inputs = case / "model.onnx", case / "inputs.npz"
        ours = peak_mebibytes(NERVURE, "run", model, "--inputs", inputs)
        theirs = peak_mebibytes(sys.executable, "-c", PEER, model, inputs) - python
        print(f"| {case.name} | {ours} MiB | {theirs} MiB |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
