"""Runs one model in LiteRT for the race: `litert.py THREADS MODEL FOLDER`.

It answers each line of its input. For `outputs` it writes those to the folder, and for a number it
gives the nanoseconds that so many runs take.
"""

import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def serve(threads: int, model: str, folder: Path) -> None:
    interpreter = Interpreter(model, num_threads=threads)
    interpreter.allocate_tensors()
    inputs = np.load(folder / "inputs.npz")
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    # This leaves out the checks that the public method makes in Python.
    invoke = interpreter._interpreter.Invoke
    for request in sys.stdin:
        if request.strip() == "outputs":
            invoke()
            ports = interpreter.get_output_details()
            outputs = {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}
            np.savez(folder / "outputs.npz", allow_pickle=False, **outputs)
            print(flush=True)
            continue
        # Waiting for the request has let the core go cold.
        invoke()
        calls = range(int(request))
        start = time.perf_counter_ns()
        for _ in calls:
            invoke()
        print(time.perf_counter_ns() - start, flush=True)


serve(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
