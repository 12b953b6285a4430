"""Arguments that are nested too deep for a key, or that contain themselves."""

import inspect
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import RootModel

from dq_middleware import Debounce, Deduplicate, Dispatchable, UniqueJob
from dq_middleware.core.errors import InvalidJobError
from dq_middleware.core.keys import arguments_key, key_maker, stored_key

from .timelines import actor_with


@dataclass(eq=False)
class Box:
    item: Any


WRAPPERS = {
    "list": (lambda item: [item], "[", "]"),
    "tuple": (lambda item: (item,), "[", "]"),
    "set": (lambda item: frozenset([item]), "[", "]"),
    "dict": (lambda item: {"item": item}, '{"item":', "}"),
    "dataclass": (Box, '{"item":', "}"),
}


def nested(depth, kind="list"):
    value = 1
    for _ in range(depth):
        value = WRAPPERS[kind][0](value)
    return value


def job_with(value):
    return SimpleNamespace(name="pack", arguments={"a": value}, message=SimpleNamespace(options={}))


any_key = pytest.mark.parametrize("make_key", [key_maker("{a}", "a"), arguments_key], ids=["template", "default"])


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_deepest_argument_is_written_in_full(kind):
    _, opening, closing = WRAPPERS[kind]
    job, text = job_with(nested(500, kind)), f"{opening * 500}1{closing * 500}"

    assert key_maker("{a}", "a")(job) == stored_key(text)
    assert arguments_key(job) != arguments_key(job_with(nested(499, kind)))


@any_key
@pytest.mark.parametrize("depth", [501, 2000])
@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_deeper_one_is_refused(make_key, kind, depth):
    with pytest.raises(InvalidJobError, match=r"'pack'.*more than 500 levels"):
        make_key(job_with(nested(depth, kind)))


@any_key
def test_depth_counts_through_a_dicts_keys_and_through_other_containers(make_key):
    for value in ({nested(500, "tuple"): 1}, [[{"item": nested(498)}]]):
        with pytest.raises(InvalidJobError, match="more than 500 levels"):
            make_key(job_with(value))
    with pytest.raises(InvalidJobError, match="depth exceeded"):
        make_key(job_with(RootModel[Any](nested(600))))


@any_key
def test_a_value_that_contains_itself_is_refused_and_one_that_is_only_repeated_is_not(make_key):
    box, items, shared = Box(None), [], [1]
    box.item = {"box": box}
    items += [items, items]
    for value in (box, items):
        with pytest.raises(InvalidJobError, match="contains itself"):
            make_key(job_with(value))

    assert make_key(job_with([shared, [shared]])) == make_key(job_with([[1], [[1]]]))


@any_key
def test_a_caller_with_little_stack_left_gets_the_same_kind_of_error(make_key):
    def descend(frames):
        return descend(frames - 1) if frames else make_key(job_with(nested(400)))

    with pytest.raises(InvalidJobError, match="recursion limit"):
        descend(sys.getrecursionlimit() - len(inspect.stack(0)) - 200)


@pytest.mark.parametrize("layer", [Deduplicate(), Deduplicate("{order}"), Debounce(1, "{order}"), UniqueJob("{order}")])
def test_the_job_is_sent_and_its_attempt_fails_with_the_cause(dq, layer):
    actor = actor_with([layer], lambda order: None)
    deepest, deeper = actor.send(nested(500)), actor.send(nested(600))
    dq.advance(10)

    assert dq[deepest].state == "completed"
    assert (dq[deeper].starts, type(dq[deeper].error)) == ([], InvalidJobError)
    assert "more than 500 levels" in str(dq[deeper].error)


@pytest.fixture
def pack(dq):
    @dataclass
    class Pack(Dispatchable, middleware=[Deduplicate()], max_retries=0):
        order: Any

        def handle(self): ...

    return Pack


def test_the_deepest_field_of_a_job_class_arrives(dq, pack):
    message = pack.dispatch(nested(199))
    dq.drain()

    assert dq[message].state == "completed"


@pytest.mark.parametrize("depth", [200, 600])
def test_a_deeper_field_is_refused_at_dispatch_and_fails_a_message_sent_by_name(dq, broker, pack, depth):
    with pytest.raises(InvalidJobError, match=r"Pack.*more than 199 levels"):
        pack.dispatch(nested(depth))
    message = broker.get_actor("Pack").send(order=nested(depth))
    dq.drain()

    assert type(dq[message].error) is InvalidJobError
    assert "more than 199 levels" in str(dq[message].error)


@dataclass(eq=False)
class Link:
    next: "Link | None"


def test_a_field_of_a_recursive_type(dq):
    @dataclass
    class Follow(Dispatchable):
        first: Link

        def handle(self): ...

    ring, chain = Link(None), None
    ring.next = ring
    for _ in range(600):
        chain = Link(chain)
    for first in (ring, chain):
        with pytest.raises(InvalidJobError, match="more than 199 levels deep, or contains itself"):
            Follow.dispatch(first)
