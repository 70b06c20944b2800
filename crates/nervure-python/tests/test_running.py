"""Models, sessions and outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from models import (
    CARTPOLE,
    LEANING_RIGHT,
    MEMORY,
    arithmetic,
    assert_same,
    heavy,
    noise,
    scaled_by_default,
    wanderer,
)

import nervure
from nervure import Graph, Model, Options, Stream


@pytest.mark.parametrize(
    "source", [CARTPOLE, str(CARTPOLE), CARTPOLE.read_bytes(), bytearray(CARTPOLE.read_bytes())]
)
def test_a_model_loads_from_a_path_or_bytes(source: Any) -> None:
    model = Model.load(source)
    assert model.session().run(LEANING_RIGHT)["action"].tolist() == [1]
    (port,) = model.inputs
    assert (port.name, port.dtype, port.shape) == ("observation", np.dtype("f4"), ("batch", 4))
    assert repr(model.output(1)) == "<output `action`: int64[batch]>"
    assert model.metadata.graph_name == "cartpole"


def test_options_reach_the_engine() -> None:
    assert Model.load(CARTPOLE, simd="scalar").instruction_set == "scalar"
    assert Model.load(CARTPOLE, Options(simd="scalar"), threads=2).options.simd == "scalar"
    exact = heavy().session().run(noise(1, 512))[0]
    for narrow in (heavy(half_weights=True), heavy(int8_weights=True)):
        assert 0 < np.abs(narrow.session().run(noise(1, 512))[0] - exact).max() < 0.1
    with pytest.raises(nervure.LimitError):
        Model.load(CARTPOLE, memory_limit=1 << 16).session().run(noise(100_000, 4))
    with pytest.raises(nervure.InputError, match="`threads` must be"):
        Model.load(CARTPOLE, threads=-1)
    with pytest.raises(nervure.UnknownKeyError, match="only TFLite"):
        Model.load(CARTPOLE, entry_point="encode")
    lifted = wanderer(1).compile(any_batch=True).session()
    assert lifted.run(noise(7, 3), noise(7, 5))["action"].shape == (7, 2)


def test_inputs_go_by_position_name_or_port() -> None:
    model = arithmetic()
    run, a, b = model.session().run, np.array([5], np.float32), np.array([3], np.float32)
    expected = run(a, b)
    assert [array.tolist() for array in expected.to_tuple()] == [[2], [8]]
    assert run([a, b]) == run(b=b, a=a) == run(a, b=b) == run([5], [3]) == expected
    assert run({"b": b, 0: a}) == run({model.inputs[1]: b}, a=a) == expected
    assert run(b, a) != expected

    run = Model.load(CARTPOLE).session().run
    assert run([LEANING_RIGHT]) == run([LEANING_RIGHT[0]]) == run(LEANING_RIGHT)


def test_wrong_inputs_are_named() -> None:
    run, x = arithmetic().session().run, np.array([1], np.float32)
    with pytest.raises(nervure.InputError, match="input `b` is missing") as caught:
        run(x)
    assert caught.value.port == "b"
    with pytest.raises(nervure.InputError, match="3 inputs are given, but the model needs 2"):
        run(x, x, x)
    with pytest.raises(nervure.InputError, match="input `a` is given twice"):
        run(x, a=x, b=x)
    with pytest.raises(KeyError, match=r"^there is no input `c`: the inputs are `a`, `b`$"):
        run(a=x, c=x)
    with pytest.raises(nervure.UnknownKeyError, match="isn't one of this model's"):
        run({arithmetic().inputs[0]: x, "b": x})
    with pytest.raises(ValueError, match=r"has shape \[1, 1\]"):
        run([x], [x])
    with pytest.raises(nervure.InputError, match="`b`"):
        run(x, None)


def test_outputs_are_an_immutable_mapping() -> None:
    model = arithmetic()
    outputs = model.session().run([5], [3])
    assert isinstance(outputs, Mapping)
    assert (list(outputs), outputs.names, len(outputs)) == (["difference", 1], ("difference",), 2)
    assert outputs["difference"] is outputs[0] is outputs[model.outputs[0]]
    assert list(outputs.to_dict()) == ["difference", "1"]
    assert "sum" not in outputs
    assert outputs.get(2) is None
    with pytest.raises(TypeError):
        outputs[0] = outputs[1]  # type: ignore[index]
    with pytest.raises(nervure.UnknownKeyError, match="there is no output at position 2"):
        outputs[2]


@pytest.mark.parametrize("rows", [1, 600])
def test_a_result_is_never_written_over(rows: int) -> None:
    session = heavy().session()
    first = session.run(noise(rows, 512))["y"]
    kept = first.copy()
    second = session.run(noise(rows, 512, seed=1))["y"]
    del session
    assert_same(first, kept)
    assert first.flags.writeable
    assert not np.array_equal(first, second)


def test_fed_back_state_equals_feeding_it_by_hand() -> None:
    model = wanderer().compile()
    fed, by_hand, memory = model.session(state=MEMORY), model.session(), np.zeros((2, 5))
    assert fed.state("memory") is None
    for step in range(3):
        expected = by_hand.run(noise(2, 3, seed=step), memory)
        memory = expected["next_memory"]
        assert fed.run(noise(2, 3, seed=step)) == expected
        with pytest.raises(nervure.InputError):
            fed.run(noise(2, 4))
        assert_same(fed.state("memory"), memory)
    fed.set_state("memory", np.ones((2, 5)))
    assert fed.run(noise(2, 3)) == by_hand.run(noise(2, 3), np.ones((2, 5)))
    fed.reset_state()
    assert fed.run(noise(4, 3)) == by_hand.run(noise(4, 3), np.zeros((4, 5)))


def test_a_session_returns_the_outputs_that_it_is_asked_for() -> None:
    model, seen = wanderer().compile(), noise(2, 3)
    whole, part = model.session(state=MEMORY), model.session(outputs=["action"], state=MEMORY)
    for _ in range(2):
        (action,) = part.run(seen).to_tuple()
        assert_same(action, whole.run(seen)["action"])
    assert arithmetic().session(outputs=[1, "difference"]).run([5], [3])[0].tolist() == [8]
    with pytest.raises(nervure.UnknownKeyError, match="there is no output `value`"):
        model.session(outputs=["value"])


def test_seeds_steps_and_streams_choose_the_draws() -> None:
    model, inputs = wanderer().compile(), (np.zeros((2, 3)), np.zeros((2, 5)))
    session = model.session(seed=7)
    first, second = session.run(*inputs), session.run(*inputs)
    assert first != second
    assert (session.seed, session.step) == (7, 2)
    assert model.session(seed=8).run(*inputs) != first
    session.step = 1
    assert session.run(*inputs) == second
    session.streams = [Stream(1), Stream(0, 1)]
    assert_same(session.run(*inputs)[0], np.stack([first[0][1], second[0][0]]))
    assert session.streams == (Stream(1, 1), Stream(0, 2))
    with pytest.raises(nervure.InputError, match="a seed must be"):
        session.seed = -1


@pytest.mark.parametrize("how", ["rows", "name", "axis"])
def test_after_reserving_no_run_compiles(how: str) -> None:
    model = Model.load(CARTPOLE)
    session = model.session()
    if how == "rows":
        session.reserve(100)
    else:
        session.reserve_sizes({"batch" if how == "name" else ("observation", 0): 100})
    compiled = model.plans_compiled
    for rows in (1, 37, 100):
        session.run(noise(rows, 4))
    assert model.plans_compiled == compiled > 0
    with pytest.raises(nervure.UnknownKeyError, match="no input has an axis named"):
        session.reserve_sizes(samples=3)


def test_a_frozen_model_refuses_to_compile() -> None:
    model = Model.load(CARTPOLE)
    signature = model.compile(LEANING_RIGHT)
    assert signature.has_independent_rows
    assert model.signatures() == [signature]
    cold = Model.load(CARTPOLE)
    cold.freeze()
    with pytest.raises(nervure.LimitError):
        cold.session().run(LEANING_RIGHT)


def test_an_input_with_a_default_is_optional() -> None:
    model = Model.load(scaled_by_default())
    assert [port.name for port in model.optional_inputs] == ["scale"]
    assert model.session().run([3])["y"].tolist() == [6]
    assert model.session().run([3], scale=[5])["y"].tolist() == [15]


def test_each_kind_of_failure_has_its_class(tmp_path: Path) -> None:
    with pytest.raises(nervure.FileError, match=r"absent\.onnx") as missing:
        Model.load(tmp_path / "absent.onnx")
    assert isinstance(missing.value, OSError)
    assert isinstance(missing.value.__cause__, FileNotFoundError)
    with pytest.raises(nervure.ModelError, match="cut short"):
        Model.load(CARTPOLE.read_bytes()[:1000])
    with pytest.raises(nervure.UnsupportedError, match="Tanj"):
        Model.load(CARTPOLE.read_bytes().replace(b"Tanh", b"Tanj"))

    g = Graph()
    g.output("y", g.gather([1.0, 2.0], g.input("index", np.int64, [1])))
    with pytest.raises(nervure.InputError) as caught:
        g.compile().session().run([2])
    assert "Gather" in str(caught.value.node)


def test_damaged_files_raise_only_our_errors() -> None:
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(CARTPOLE.read_bytes(), np.uint8).copy()
        damaged[random.integers(len(damaged), size=3)] = random.integers(256, size=3)
        try:
            Model.load(damaged.tobytes()).session().run(LEANING_RIGHT)
        except nervure.Error as error:
            assert not isinstance(error, nervure.InternalError)
            refused += 1
    assert refused > 30
