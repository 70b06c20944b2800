"""The stand-in for ONNX Runtime."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from models import CARTPOLE, LEANING_RIGHT, assert_same, heavy, noise, wanderer

import nervure
from nervure import InferenceSession, SessionOptions


def usual_script(ort: Any, path: Path) -> tuple[list[object], list[Any]]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    facts = [
        [(it.name, it.type, it.shape) for it in session.get_inputs() + session.get_outputs()],
        [meta.producer_name, meta.graph_name, meta.domain, meta.version, meta.custom_metadata_map],
        [meta.description, meta.graph_description],
        [ort.get_device(), session.get_providers(), session.get_provider_options()],
    ]
    feed = {session.get_inputs()[0].name: noise(5, 4)}
    arrays = session.run(None, feed) + session.run([], feed, ort.RunOptions())
    arrays += session.run(output_names=["action", "probabilities"], input_feed=feed)
    return list(facts), arrays + ort.InferenceSession(path.read_bytes()).run(["action"], feed)


def test_changing_the_import_is_enough(tmp_path: Path) -> None:
    model = onnx.load(CARTPOLE)
    model.doc_string, model.graph.doc_string = "It balances.", "Three layers."
    model.domain, model.model_version = "com.example", 3
    onnx.helper.set_model_props(model, {"joints": "hip,knee"})
    onnx.save(model, tmp_path / "model.onnx")
    facts, arrays = usual_script(nervure, tmp_path / "model.onnx")
    their_facts, their_arrays = usual_script(onnxruntime, tmp_path / "model.onnx")
    assert facts == their_facts
    for ours, theirs in zip(arrays, their_arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)


def test_threads_share_one_session() -> None:
    model = heavy()
    session, feeds = (
        InferenceSession(model),
        [{"x": noise(1 + n % 7, 512, seed=n)} for n in range(64)],
    )
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for feed, (result,) in zip(feeds, results, strict=True):
        assert_same(result, model.session().run(feed)["y"])


def test_no_two_runs_draw_the_same_numbers() -> None:
    model, feed = wanderer().to_bytes(), {"seen": noise(2000, 3), "memory": noise(2000, 5)}
    session = InferenceSession(model)
    with ThreadPoolExecutor(8) as pool:
        draws = set(pool.map(lambda _: session.run(None, feed)[0].tobytes(), range(64)))
    assert len(draws) == 64
    assert InferenceSession(model).run(None, feed)[0].tobytes() in draws
    nervure.set_seed(1)
    seeded = InferenceSession(model)
    nervure.set_seed(0)
    assert seeded.run(None, feed)[0].tobytes() not in draws


def test_options_are_honoured(tmp_path: Path) -> None:
    options = SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, tmp_path / "small.onnx"
    options.graph_optimization_level = nervure.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert InferenceSession(CARTPOLE, options).model.options == nervure.Options(
        threads=3, optimize=False
    )
    saved = onnxruntime.InferenceSession(tmp_path / "small.onnx")
    assert saved.run(["action"], {"observation": LEANING_RIGHT})[0].tolist() == [1]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider isn't available"):
        InferenceSession(CARTPOLE, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


@pytest.mark.parametrize(
    "call",
    [
        lambda: InferenceSession(CARTPOLE, providers=["CUDAExecutionProvider"]),
        lambda: InferenceSession(CARTPOLE, providers=[("CPUExecutionProvider", {"fast": 1})]),
        lambda: InferenceSession(CARTPOLE, None, ["CPUExecutionProvider"], [{"fast": 1}]),
        lambda: InferenceSession(CARTPOLE, SessionOptions(enable_profiling=True)),
        lambda: InferenceSession(CARTPOLE, onnxruntime.SessionOptions()),
        lambda: InferenceSession(CARTPOLE, read_config_from_model=True),
        lambda: InferenceSession(CARTPOLE).io_binding(),
        lambda: SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: SessionOptions().register_custom_ops_library("operators.so"),
        lambda: setattr(nervure.RunOptions(), "terminate", True),
    ],
)
def test_what_it_cannot_honour_is_an_error(call: Callable[[], object]) -> None:
    with pytest.raises(nervure.UnsupportedError, match="can't honour"):
        call()


def test_mistakes_are_named() -> None:
    session = InferenceSession(CARTPOLE)
    with pytest.raises(ValueError, match="input `observation` is missing"):
        session.run(None, {})
    with pytest.raises(nervure.UnknownKeyError, match="there is no output `value`"):
        session.run(["value"], {"observation": LEANING_RIGHT})
    with pytest.raises(AttributeError):
        SessionOptions().intra_threads = 1  # type: ignore[attr-defined]
