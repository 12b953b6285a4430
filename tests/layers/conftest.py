import pytest

from dq_middleware import Control

from .timelines import actor_with


@pytest.fixture
def leaves_sound_data(dq):
    yield
    assert Control().verify().problems == []
    assert Control().status().locks == 0


@pytest.fixture
def finishes(dq):
    """The arguments of each run of `finishes.actor`."""

    class Finishes(list):
        actor = actor_with([], lambda *args: seen.append((dq.now, *args)), name="notify")

    seen = Finishes()
    return seen
