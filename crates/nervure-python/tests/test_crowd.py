"""Crowds, against agents that each have a session."""

import numpy as np
import pytest
from models import CARTPOLE, MEMORY, assert_same, noise, wanderer

import nervure
from nervure import Graph, Model, Session, Stream


def alone(model: Model, id: int) -> Session:
    session = model.session(state=MEMORY, seed=4)
    session.streams = [Stream(id)]
    return session


@pytest.mark.parametrize("batch", ["batch", 1])
def test_an_agent_has_its_bits_whoever_else_decides(batch: int | str) -> None:
    model, random = wanderer(batch).compile(), np.random.default_rng(0)
    crowd, sessions = model.crowd(state=MEMORY, seed=4), dict[int, Session]()
    everyone, ids = np.array([0, 1, 2, 5, 77, 2**63 + 9], np.uint64), np.zeros(0, np.uint64)
    for step in range(120):
        if random.random() < 0.6:
            ids = random.permutation(everyone)[: random.integers(len(everyone) + 1)]
        if sessions and random.random() < 0.1:
            gone = min(sessions)
            crowd.remove([gone])
            del sessions[gone]
        seen, reset = noise(len(ids), 3, seed=step), random.random(len(ids)) < 0.2
        outputs = crowd.run(seen, ids=ids, reset=reset)
        assert (list(outputs), outputs["action"].shape) == (["action"], (len(ids), 2))
        for row, id in enumerate(ids.tolist()):
            session = sessions.setdefault(id, alone(model, id))
            if reset[row]:
                session.reset_state()
            expected = session.run(seen[row : row + 1])
            assert_same(outputs["action"][row], expected["action"][0])
            assert crowd.state(id) == expected["next_memory"].tobytes()
            assert crowd.stream(id) == session.streams[0]
        assert crowd.ids == sorted(sessions)


def test_many_agents_on_threads_are_the_rows_of_one_run() -> None:
    model, seen = wanderer().compile(threads=2), noise(20_000, 3)
    crowd, session = model.crowd(state=MEMORY), model.session(state=MEMORY)
    for _ in range(2):
        assert_same(crowd.run(seen)["action"], session.run(seen)["action"])
    crowd.reset()
    session.reset_state()
    assert_same(crowd.run(seen.astype(np.float64))["action"], session.run(seen)["action"])


def test_constants_and_an_open_length() -> None:
    g = Graph()
    sound, gain = g.input("sound", np.float32, [1, "samples"]), g.input("gain", np.float32, [])
    g.output("louder", sound * gain)
    crowd = g.compile().crowd(constants={"gain": 2})
    for samples in (6, 1, 9):
        assert_same(crowd.run(noise(3, samples))["louder"], 2 * noise(3, samples))


@pytest.mark.parametrize("bad", [0, 2])
def test_a_bad_row_fails_only_its_agent(bad: int) -> None:
    g = Graph()
    index, total = g.input("index", np.int64, ["batch"]), g.input("total", np.float32, ["batch"])
    g.output("sum", total + g.gather([1.0, 2.0], index))
    crowd = g.compile().crowd(outputs=["sum"], state={"sum": "total"})
    is_bad = np.arange(3) == bad
    with pytest.raises(nervure.AgentError, match=f"^agent {10 + bad}: ") as caught:
        crowd.run(np.where(is_bad, 7, 1), ids=[10, 11, 12])
    assert list(caught.value.errors) == [10 + bad]
    assert caught.value.outputs["sum"].tolist() == np.where(is_bad, 0, 2).tolist()
    assert crowd.run([0, 0, 0], ids=[10, 11, 12])["sum"].tolist() == np.where(is_bad, 1, 3).tolist()


def test_agents_move_between_crowds_and_outlast_a_model() -> None:
    model, seen = wanderer().compile(), noise(1, 3)
    first, second, session = *(model.crowd(state=MEMORY, seed=4) for _ in "12"), alone(model, 6)
    first.run(seen, ids=[6])
    session.run(seen)
    assert second.load_agent(first.save_agent(6)) == 6
    assert (6 in second, 7 in second) == (True, False)
    assert_same(second.run(seen, ids=[6])["action"], session.run(seen)["action"])

    second.model = wanderer(seed=9).compile()
    with pytest.raises(nervure.InputError, match="another model"):
        second.load_agent(first.save_agent(6))
    with pytest.raises(nervure.UnknownKeyError):
        second.model = Model.load(CARTPOLE)
    trained = alone(second.model, 6)
    trained.set_state("memory", session.state("memory"))
    trained.streams = session.streams
    assert_same(second.run(seen, ids=[6])["action"], trained.run(seen)["action"])


def test_mistakes_are_named_and_change_nothing() -> None:
    crowd = Model.load(CARTPOLE).crowd()
    mistakes: list[tuple[dict[str, object], str]] = [
        ({"ids": [1, 1]}, "agent 1 is given twice"),
        ({"ids": [1, -1]}, "can't hold -1"),
        ({"ids": [1, 2, 3]}, "has 2 rows, but there are 3 agents"),
        ({"reset": [True]}, "one element for each agent"),
        ({"observation": noise(2, 2, 2)}, r"each agent's row has shape \[2, 2\]"),
    ]
    for arguments, message in mistakes:
        with pytest.raises(nervure.InputError, match=message):
            crowd.run(**{"observation": noise(2, 4), **arguments})
    assert crowd.ids == []
    with pytest.raises(nervure.UnknownKeyError, match="there is no agent 3"):
        crowd.state(3)
    with pytest.raises(nervure.InputError, match="not a mask"):
        crowd.reset([False, True])
    with pytest.raises(nervure.InputError, match="input `memory` is missing"):
        wanderer().compile().crowd().run(noise(2, 3))
    with pytest.raises(nervure.InputError, match="input `memory` is a state"):
        wanderer().compile().crowd(state=MEMORY).run(seen=noise(2, 3), memory=noise(2, 5))
