"""A fingerprint changes with the code behind an actor's guards, and with nothing else."""

import pytest
from dramatiq.brokers.stub import StubBroker

from dq_middleware import JobMiddleware
from dq_middleware.middleware import app_of

APP = """
import dramatiq
from dataclasses import dataclass
from functools import lru_cache, partial
from dq_middleware import *

dramatiq.set_broker(broker)
PREFIX, cache = "user", {id(broker): object()}

@lru_cache
def helper(n): return f"{PREFIX}:{n % 2}"
def key(job, suffix): return helper(job.arguments["n"]) + suffix + str(len(cache))
def most(job): return 10

@dramatiq.actor(middleware=[RateLimited(most, 60, partial(key, suffix="!"), cost=1)])
def fixed(n): pass

@dramatiq.actor(middleware=lambda job: [ConcurrencyLimit(3)])
def by_job(n): pass

@dataclass
class Report(Dispatchable):
    def middleware(self): return [ConcurrencyLimit(4)]
    def handle(self): return "body"
"""


def codes(source):
    broker = StubBroker([JobMiddleware()])
    exec(source, {"broker": broker, "__name__": __name__})
    return {name.rpartition(".")[2]: spec.code for name, spec in app_of(broker).actors.items()}


@pytest.mark.parametrize(
    ("old", "new", "actor", "part"),
    [
        ("n % 2", "n % 3", "fixed", "keys"),
        ('"user"', '"account"', "fixed", "keys"),
        ('"!"', '"?"', "fixed", "keys"),
        ("return 10", "return 20", "fixed", "limits"),
        ("cost=1", "cost=2", "fixed", "limits"),
        ("Limit(3)", "Limit(5)", "by_job", "keys"),
        ("Limit(4)", "Limit(5)", "Report", "keys"),
        ('"body"', '"other"', None, None),
        ("PREFIX, cache", "\n\nPREFIX, cache", None, None),
    ],
)
def test_what_a_change_touches(old, new, actor, part):
    before, after = codes(APP), codes(APP.replace(old, new))
    changed = [name for name in before if before[name] != after[name]]

    assert changed == [actor] * bool(actor)
    assert [before[name][4:8] != after[name][4:8] for name in changed] == [part == "keys"] * bool(actor)
