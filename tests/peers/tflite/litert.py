"""Runs LiteRT."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from peer import Arrays


def start(model: bytes, *, delegates: bool) -> Any:
    """Without delegates, every inner tensor can be read after a run."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(
        model_content=model,
        num_threads=1,
        experimental_op_resolver_type=OpResolverType.AUTO if delegates else plain,
    )
    interpreter.allocate_tensors()
    return interpreter


def step(interpreter: Any, inputs: Arrays) -> Arrays:
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    outputs = {
        it["name"]: interpreter.get_tensor(it["index"]) for it in interpreter.get_output_details()
    }
    return {name: it.astype(str) if it.dtype.kind in "OS" else it for name, it in outputs.items()}


def at(steps: Arrays, index: int) -> Arrays:
    return {name: np.asarray(value[index]) for name, value in steps.items()}


def stream(interpreter: Any, steps: Arrays, feed_back: Sequence[tuple[str, str]] = ()) -> Arrays:
    """Does what `nervure run --stream` does."""
    ports = {port["name"]: port for port in interpreter.get_input_details()}
    state = {name: np.zeros(ports[name]["shape"], ports[name]["dtype"]) for _, name in feed_back}
    history = []
    for index in range(len(next(iter(steps.values())))):
        history.append(step(interpreter, at(steps, index) | state))
        state = {name: history[-1][output] for output, name in feed_back}
    return {name: np.stack([outputs[name] for outputs in history]) for name in history[0]}
