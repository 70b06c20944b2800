"""Threads, pickles, `fork` and the command."""

import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pytest
from models import CARTPOLE, LEANING_RIGHT, MEMORY, assert_same, heavy, noise, wanderer

import nervure
from nervure import Graph, InferenceSession, Model, _source

T = TypeVar("T")


def pickled(value: T) -> T:
    loaded: T = pickle.loads(pickle.dumps(value))
    return loaded


@contextmanager
def other_thread(work: Callable[[], object]) -> Iterator[None]:
    """Repeats `work` on a thread that gets the GIL only when this one gives it up."""
    stop, interval = threading.Event(), sys.getswitchinterval()

    def repeat() -> None:
        while not stop.wait(0.0005):
            work()

    thread = threading.Thread(target=repeat)
    sys.setswitchinterval(100)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


def lets_others_run(call: Callable[[], object]) -> bool:
    ticks: list[None] = []
    with other_thread(lambda: ticks.append(None)):
        ticks.clear()
        call()
        return bool(ticks)


def releases_after_short_runs(run: Callable[[Any], object], short: object, long: object) -> bool:
    def attempt() -> bool:
        for _ in range(20):
            run(short)
        return lets_others_run(lambda: run(long))

    # On a busy machine, the other thread may miss its chance.
    return any(attempt() for _ in range(3))


def test_long_runs_release_the_gil_even_after_short_ones() -> None:
    g = Graph()
    x = g.input("x", np.float32, ["batch", 1])
    g.output("y", g.op("ReduceMax", g.tanh(x * noise(2048)), [1]))
    model, few, many = g.compile(), noise(1, 1), noise(40_000, 1)
    shared = InferenceSession(model)
    runs: list[Callable[[Any], object]] = [
        model.session().run,
        model.crowd().run,
        lambda rows: shared.run(None, {"x": rows}),
    ]
    assert all(releases_after_short_runs(run, few, many) for run in runs)
    assert not lets_others_run(lambda: sum(range(1_000_000)))


def test_a_run_that_a_value_makes_long_releases_the_gil() -> None:
    g = Graph()
    g.output("y", g.op("ReduceMax", g.tanh(g.op("Range", 0.0, g.input("n", np.float32, []), 1.0))))
    few, many = np.array(2, np.float32), np.array(1e7, np.float32)
    assert releases_after_short_runs(g.compile().session().run, few, many)


def test_short_runs_keep_the_gil() -> None:
    session = Model.load(CARTPOLE).session()
    # The system may pause any one run, after which the next releases the GIL.
    tries = (lambda: [session.run(LEANING_RIGHT) for _ in range(1000)] for _ in range(50))
    assert not all(map(lets_others_run, tries))


def test_a_session_refuses_a_second_thread() -> None:
    session, errors = heavy().session(), list[str]()

    def intrude() -> None:
        try:
            _ = session.step
        except nervure.InputError as error:
            errors.append(str(error))

    with other_thread(intrude):
        session.run(noise(2000, 512))
    assert set(errors) == {"the session is in use: make one for each thread"}


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_a_copy_goes_on_with_the_same_bits(duplicate: Callable[[Any], Any]) -> None:
    model, seen = wanderer().compile(half_weights=True), noise(2, 3)
    session, crowd = model.session(state=MEMORY, seed=3), model.crowd(state=MEMORY, seed=3)
    streamed = model.session(state=MEMORY)
    streamed.streams = [(8, 1), (9, 5)]
    for original in (session, streamed, crowd):
        for _ in range(3):
            twin = duplicate(duplicate(original))
            assert twin.run(seen) == original.run(seen)
    shared, feed = InferenceSession(model), {"seen": seen, "memory": noise(2, 5)}
    shared.run(None, feed)
    assert_same(duplicate(shared).run(None, feed)[0], shared.run(None, feed)[0])


def test_a_state_that_grows_is_pickled() -> None:
    g = Graph()
    past, item = g.input("past", np.float32, [1, "length"]), g.input("item", np.float32, [1, 1])
    g.output("present", g.concat([past, item], 1))
    session = g.compile().session(state={"present": "past"})
    for value in range(3):
        session.run([[value]])
        session = pickled(session)
    assert session.run([[3]])[0].tolist() == [[0, 1, 2, 3]]


def test_results_graphs_tables_and_errors_are_pickled() -> None:
    outputs = Model.load(CARTPOLE).session().run(LEANING_RIGHT)
    assert (pickled(outputs), pickled(outputs).names) == (outputs, outputs.names)
    assert pickled(Graph.read(CARTPOLE)).compile().session().run(LEANING_RIGHT) == outputs
    assert pickled(nervure.RemapTable({1: 2}, 3)).remap([1, 5]).tolist() == [[2], [3]]
    with pytest.raises(nervure.InputError) as caught:
        Model.load(CARTPOLE).session().run()
    error = pickled(caught.value)
    assert (type(error), str(error), error.port) == (caught.type, str(caught.value), "observation")


def test_a_pickle_has_the_model_that_was_loaded(tmp_path: Path) -> None:
    path, x = tmp_path / "policy.onnx", noise(1, 64)
    g = Graph()
    g.output("y", g.input("x", np.float32, [1, 64]) @ noise(64, 64))
    assert g.save(path, external_data=True).data_file
    small = Model.load(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_source, "KEPT_BYTES", 100)
        large = Model.load(path)
    expected = small.session().run(x)
    assert pickled(large).session().run(x) == expected

    path.write_bytes(CARTPOLE.read_bytes())
    (tmp_path / "policy.onnx.data").unlink()
    assert pickled(small).session().run(x) == expected
    with pytest.raises(nervure.FileError, match="has changed since it was loaded"):
        pickle.dumps(large)


def test_pickles_of_version_1_still_load() -> None:
    """Never write this file again. It has `wanderer` with seed 3, after one run of each kind."""
    stored = pickle.loads((Path(__file__).parent / "version-1.pickle").read_bytes())
    model, seen = wanderer().compile(), noise(2, 3)
    session = model.session(state=MEMORY, seed=3)
    session.run(seen)
    expected = session.run(seen)["action"]
    for name in ("session", "crowd"):
        np.testing.assert_allclose(stored[name].run(seen)["action"], expected, atol=1e-5)
    feed = {"seen": seen, "memory": stored["outputs"]["next_memory"]}
    np.testing.assert_allclose(stored["shared"].run(None, feed)[0], expected, atol=1e-5)
    assert (len(stored["graph"].outputs), dict(stored["table"])) == (2, {1: 2})


def test_a_later_version_is_refused() -> None:
    state = Model.load(CARTPOLE).__getstate__() | {"version": 2}
    with pytest.raises(nervure.UnsupportedError, match="has version 2"):
        Model.__new__(Model).__setstate__(state)


def succeeds_in_child(check: Callable[[], bool]) -> bool:
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_threads_and_can_drop_its_parents() -> None:
    sessions, x = [heavy(threads=3).session()], noise(256, 512)
    expected = sessions[0].run(x)

    def threads() -> int:
        return len(list(Path("/proc/self/task").iterdir()))

    def check(generations: int) -> bool:
        before = threads()
        is_right = sessions[0].run(x) == expected and threads() == before + 2
        is_right &= generations == 0 or succeeds_in_child(lambda: check(generations - 1))
        sessions.clear()
        while threads() > before:
            time.sleep(0.01)
        return is_right

    assert succeeds_in_child(lambda: check(1))
    assert sessions[0].run(x) == expected


def test_the_package_has_the_command() -> None:
    def command(*arguments: object) -> subprocess.CompletedProcess[str]:
        line = [sys.executable, "-m", "nervure", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True)

    assert command("--version").stdout == f"nervure {nervure.__version__}\n"
    figures = json.loads(command("bench", CARTPOLE, "--runs", 9, "--json").stdout)
    assert figures["allocations_per_run"] == 0
    assert [command("run", "absent.onnx").returncode, command("frob").returncode] == [1, 2]
