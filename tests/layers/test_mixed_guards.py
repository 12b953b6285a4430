"""Seeded mixes of guards on shared keys: every job runs, and no limit is passed."""

import os
import random
from types import SimpleNamespace

import dramatiq
import pytest

from dq_middleware import (
    ConcurrencyLimit,
    RateLimited,
    RetryAfter,
    Snooze,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    current_job,
)

from ..support.history import most_at_once, most_in_any_window
from .timelines import actor_with, through

GUARDS = [
    RateLimited(2, 3, "a"),
    RateLimited(5, 20, "a"),
    RateLimited(1, 2, "b:{tenant}"),
    RateLimited(3, 6, "c", smooth=True),
    UniqueJob("a", on_blocked="wait"),
    UniqueJob("b:{tenant}", on_blocked="wait"),
    ConcurrencyLimit(2, "a"),
    ThrottlesExceptions(2, 0.1, "a", on_blocked="wait"),
]
SETBACKS = [None] * 6 + [OSError("down"), Snooze(4), RetryAfter(3), dramatiq.Retry(delay=1500)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("DQ_TEST_SEEDS", 12))))
def test_every_job_runs_and_every_limit_holds(dq, seed):
    chance, log, actors = random.Random(seed), [], []

    def declare(layers):
        def body(tenant):
            uses = [(layer, layer.key.format(tenant=tenant)) for layer in layers if layer in GUARDS]
            log.append(SimpleNamespace(event="start", at=dq.now, uses=uses))
            # Jobs that take time nest on this thread, so only a few may.
            if most_at_once(log) < 8 and chance.random() < 0.5:
                dq.advance(chance.randint(1, 4))
            log.append(SimpleNamespace(event="end", at=dq.now, uses=uses))
            if current_job().attempt < 3 and (setback := chance.choice(SETBACKS)):
                raise setback

        # Backoff has random jitter, which a cap of 1 ms rounds away.
        return actor_with(layers, body, max_retries=3, min_backoff=10**6, max_backoff=1)

    for _ in range(3):
        layers = chance.sample([*GUARDS, through, Timeout(600)], chance.randint(1, 5))
        actors.append(declare(layers))
    for _ in range(20):
        chance.choice(actors).send_with_options(args=(chance.randrange(2),), delay=chance.randrange(15) * 1000)
    dq.advance(3600)

    assert [job for job in dq.jobs() if job.state != "completed"] == []
    for use in {use for entry in log for use in entry.uses}:
        layer, entries = use[0], [entry for entry in log if use in entry.uses]
        if isinstance(layer, RateLimited):
            starts = [round(entry.at * 1e6) for entry in entries if entry.event == "start"]
            assert most_in_any_window(starts, layer.window * 1e6) <= layer.max, use
        elif not isinstance(layer, ThrottlesExceptions):
            assert most_at_once(entries) <= getattr(layer, "max", 1), use
