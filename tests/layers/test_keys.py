import itertools
import random
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dq_middleware import RateLimited, UniqueJob, WithoutOverlapping
from dq_middleware.core.key_templates import could_give
from dq_middleware.core.keys import LONGEST_KEY, arguments_key, key_maker, readable_key, separated, stored_key

from .timelines import actor_with, play

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)

# A small alphabet of what a key's own syntax uses, so that near misses are common.
texts = st.text('a1:-."(),[]\\ %', max_size=4) | st.sampled_from(["null", "true", "1.0", "1e+30", "-1", "é", "\ud800"])
scalars = st.none() | st.booleans() | st.integers(-2, 12) | st.sampled_from([1.0, 1.5, -0.0, 1e30, 1e-7]) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2), max_leaves=3
)


class Colour(Enum):
    RED = "red"


@dataclass
class Customer:
    id: int


def key_of(template, **arguments):
    return key_maker(template, arguments)(SimpleNamespace(name="actor", arguments=arguments))


def identity(value):
    """Equal for equal values, except that True is not 1."""
    if isinstance(value, dict):
        return frozenset((name, identity(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return (isinstance(value, bool), value)


def respelt(value):
    """An equal value, written another way."""
    if isinstance(value, dict):
        return {name: respelt(value[name]) for name in reversed(value)}
    if isinstance(value, list):
        return tuple(map(respelt, value))
    return float(value) if type(value) is int else value


@settings(quick, max_examples=40)
@given(st.lists(values, min_size=4, max_size=10))
@example(["a:1", "a", "1:a", 1, "1", 11, "", "a-1", "1-a", -1, "(a)", "a)", None, "null", [], {}, '"a', 'a"'])
def test_default_keys_are_equal_exactly_when_values_are(pool):
    def key(a, b):
        job = SimpleNamespace(name="actor", arguments={"a": a, "b": b}, message=SimpleNamespace(options={}))
        return arguments_key(job)

    owners = {}
    for a in pool:
        for b in pool:
            assert owners.setdefault(key(a, b), identity([a, b])) == identity([a, b])
            assert key(respelt(a), respelt(b)) == key(a, b)


@pytest.mark.parametrize(
    "template",
    ["{a}:{b}:{c}", "{a}{b}{c}", "{a}::{b}1{c}1", "x{a}({b}){c}", "{a}){b}\\{c}", '{a}"{b}-{c}', "({a})-{b}{c}"],
)
def test_different_values_give_different_keys(template):
    chance = random.Random(25)
    alphabet = sorted({*"()\\a", *re.sub(r"\{.\}", "", template)})
    pool = {*alphabet, *("".join(chance.choices(alphabet, k=chance.randint(2, 4))) for _ in range(30))}
    # Before a literal "(", an empty value reads as the start of a value in parentheses.
    pool |= set() if "}(" in template else {""}

    owners = {}
    for each in itertools.product(sorted(pool), repeat=3):
        key = readable_key(key_of(template, **dict(zip("abc", each, strict=True))))
        assert owners.setdefault(key, each) == each
        assert could_give(template, key, False)


@quick
@given(values, values)
def test_equal_values_give_equal_keys(a, b):
    assert key_of("{a}:{b}", a=respelt(a), b=respelt(b)) == key_of("{a}:{b}", a=a, b=b)


@pytest.mark.parametrize(
    ("value", "following", "written"),
    [
        ("Acme Corp", ":", "Acme Corp"),
        ("1:2", ":x", "(1:2)"),
        ("1x2", ":x", "1x2"),
        ("7", "", "(7)"),
        ("", "", "()"),
        ("", ":", ""),
        ("(a)", ":", r"((a\))"),
        ("a\\:", ":", r"(a\\:)"),
        ("a\\)", ":", "a\\)"),
    ],
)
def test_a_value_is_in_parentheses_only_if_its_end_would_be_unclear(value, following, written):
    assert separated(value, following) == written
    assert readable_key(key_of(f"{{a}}{following}{{b}}", a=value, b="(:")) == f"{written}{following}(:"


@pytest.mark.parametrize(
    ("template", "key"), [("a:{x}", "b:1"), ("a:{x}:b", "a:b"), ("{x}:{y}", "1"), ("{x}{y}", "12"), ("{x}:{y}:", "1:")]
)
def test_a_template_cannot_give_a_key_that_lacks_its_text(template, key):
    assert not could_give(template, key, False)


def test_a_default_key_keeps_its_hash():
    arguments = {"a": "7", "b": "two words", "c": {1: "", Decimal(2): [7], date(2030, 1, 2): None}}
    job = SimpleNamespace(name="actor", arguments=arguments, message=SimpleNamespace(options={}))

    assert arguments_key(job) == "actor:b5133176651cfa673dbccfb7d90abbf0"


@pytest.mark.parametrize("key", ["{order}", lambda job: job.arguments["order"]], ids=["template", "function"])
def test_a_number_and_its_text_share_a_lock(dq, key):
    actor = actor_with([WithoutOverlapping(key)], lambda order: None)
    with dq.hold_lock("0"):
        actor.send(0), actor.send("0"), actor.send(1)
        dq.drain()

    assert [job.state for job in dq.jobs()] == ["skipped", "skipped", "completed"]


@quick
@given(st.text(min_size=1) | st.text(min_size=150, max_size=300) | texts.filter(bool))
def test_any_text_is_stored_as_short_plain_text(text):
    stored = stored_key(text)

    assert len(stored) <= LONGEST_KEY
    assert not re.search(r'[^!-~]|["\\{}|*?]', stored)
    assert readable_key(stored) == text or "%%" in stored
    assert stored != stored_key(text + "x")


@pytest.mark.parametrize(
    ("template", "value", "key"),
    [
        ("user:{a}", 7, "user:7"),
        ("user:{a}", "7", "user:7"),
        ("user:{a}", "ann@example.com", "user:ann@example.com"),
        ("user:{a}", "two words", "user:two words"),
        ("user:{a}", "", "user:"),
        ("{a}", "", '""'),
        ("{a}", {datetime(2030, 1, 2, tzinfo=UTC): "7"}, r'{"\"2030-01-02T00:00:00Z\"":"7"}'),
        ("user:{a}", None, "user:null"),
        ("{{user}}:{a}", 7, "{user}:7"),
        ("{a[id]}", {"id": 7}, "7"),
        ("{a[0]}", [7], "7"),
        ("{a.id}", Customer(7), "7"),
        ("{a}", Customer(7), '{"id":7}'),
        ("{a}", Colour.RED, "red"),
        ("{a}", date(2030, 1, 2), "2030-01-02"),
        ("{a}", Decimal("1.50"), "1.5"),
        ("{a}", {2, 1}, "[1,2]"),
        ("{a}", datetime(2030, 1, 2, 3, tzinfo=UTC), "2030-01-02T03:00:00Z"),
        ("{a}", datetime(2030, 1, 2, 4, tzinfo=timezone(timedelta(hours=1))), "2030-01-02T03:00:00Z"),
    ],
)
def test_how_values_are_written(template, value, key):
    assert readable_key(key_of(template, a=value)) == key


def test_equal_values_share_a_key_however_they_were_passed(dq):
    actor = actor_with([RateLimited(1, 10, key="{user}:{plan}")], lambda user, plan="free": None)
    actor.send(1), actor.send(1, "free"), actor.send(plan="free", user=1), actor.send(1.0), actor.send("1")
    dq.advance(60)

    assert [job.starts for job in dq.jobs()] == [[0], [10], [20], [30], [40]]


@pytest.mark.parametrize(
    "text",
    ["{x}", "a b\n", '"]] --', "a|b~", "*", "%41", "\\", "日本語", "\x00", "#1", "x" * 300],
    ids=lambda text: ascii(text[:9]),
)
def test_any_text_is_safe_in_a_key(dq, text):
    actor = actor_with(lambda job: [RateLimited(1, 10, key=job.arguments["text"])], lambda text: None)

    assert play(dq, actor, [(0, text), (0, text), (0, text + "x")], until=0) == [0, "waiting", 0]
    assert dq.jobs()[1].key == text or len(text) > LONGEST_KEY
    dq.advance(10)
    assert dq.jobs()[1].starts == [10]


def test_a_callable_key_gets_the_job(dq):
    actor = actor_with([RateLimited(1, 10, key=lambda job: job.arguments["url"].split("/")[0])], lambda url: None)

    assert play(dq, actor, [(0, "a/1"), (0, "a/2"), (0, "b/1")]) == [0, 10, 0]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (lambda job: 1 / 0, "raised ZeroDivisionError"),
        (lambda job: True, "must return text"),
        (lambda job: "", "must return text"),
        ("{order[id]}", "does not fit the arguments: KeyError('id')"),
    ],
)
def test_a_key_that_cannot_be_made_fails_the_attempt_with_the_cause(dq, key, cause):
    message = actor_with([UniqueJob(key)], lambda order: None, name="pack", max_retries=1).send({})
    dq.drain()

    assert (dq[message].state, dq[message].starts) == ("retrying", [])
    assert cause in str(dq[message].error)
    assert "'pack'" in str(dq[message].error)
