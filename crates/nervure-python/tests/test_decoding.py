"""Language models: sampling, and caches that grow."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from models import MEMORY, assert_same, decoder, wanderer

import nervure
from nervure import Session

PAST = "past_key_values.0.key"
PROMPT = [3, 14, 15, 9]


def speaker(**sampling: Any) -> Session:
    g = decoder()
    g.output("token", g.sample("logits", **sampling))
    return g.compile().session(outputs=["token", "logits"], state={"present.0.key": PAST})


def say(session: Session, tokens: list[int], count: int) -> list[int]:
    said: list[int] = []
    for _ in range(count):
        said += session.run([said[-1:] or tokens])["token"].tolist()
    return said


@pytest.mark.parametrize(
    ("sampling", "choices"),
    [({"temperature": 0}, 1), ({"top_p": 1e-3}, 1), ({"temperature": 100, "top_k": 3}, 3)],
)
def test_a_token_is_drawn_from_the_likeliest(sampling: dict[str, Any], choices: int) -> None:
    session, ranks = speaker(**sampling), set()
    for step in range(60):
        token, logits = session.run([[step % 50]]).to_tuple()
        ranks.add(int((logits[0, -1] > logits[0, -1, token[0]]).sum()))
    assert ranks == set(range(choices))


@pytest.mark.parametrize("sampling", [{"temperature": -1}, {"top_k": -1}, {"top_p": 0}])
def test_bad_sampling_is_refused(sampling: dict[str, Any]) -> None:
    with pytest.raises(nervure.InputError, match=next(iter(sampling))):
        speaker(**sampling)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda session: pickle.loads(pickle.dumps(session))]
)
def test_a_copy_has_a_cache_of_its_own(duplicate: Callable[[Session], Session]) -> None:
    session = speaker(temperature=5)
    say(session, PROMPT, 3)
    twin = duplicate(session)
    said = say(session, [1], 20)
    assert len(set(said)) > 3
    assert say(twin, [1], 20) == said
    assert list(twin.run([[1]])) == ["token", "logits"]


def test_a_profile_starts_from_the_cache_as_it_is() -> None:
    g = nervure.Graph()
    past, mask = (g.input(name, np.float32, [1, None]) for name in ("past", "mask"))
    present = g.concat([past, g.input("item", np.float32, [1, 1])], 1)
    g.output("present", present)
    g.output("masked", present * mask)
    session = g.compile().session(state={"present": "past"})
    for length in (1, 2, 3):
        inputs = {"item": [[1]], "mask": np.ones((1, length))}
        assert nervure.profile(session, inputs, runs=1).steps[-1]["shape"][-1] == length
        session.run(inputs)


def test_a_cache_is_cut_back() -> None:
    session, fresh = speaker(temperature=0), speaker(temperature=0)
    say(session, PROMPT, 10)
    session.truncate_state(2)
    fresh.run([PROMPT[:2]])
    assert_same(session.state(PAST), fresh.state(PAST))
    assert session.run(np.array([[7]])) == fresh.run([[7]])
    with pytest.raises(nervure.InputError, match="an input that grows"):
        wanderer().compile().session(state=MEMORY).truncate_state(1)
