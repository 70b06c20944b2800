"""Writes the small TFLite models of the operator checks to a folder, to seed a fuzzer."""

import sys
from pathlib import Path

from check_tflite_operators import built
from tflite.cases import CASES

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, case in enumerate(CASES):
        (folder / f"{number}.tflite").write_bytes(built(case).encoded())
