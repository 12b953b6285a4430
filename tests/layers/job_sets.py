"""Helpers for the tests of job sets."""

import pytest

from dq_middleware import FairShare, JobSet

ONE_RETRY = {"max_retries": 1, "min_backoff": 1000, "max_backoff": 1000}
WAYS = pytest.mark.parametrize("outer", [[], [FairShare("tenant")]], ids=["plain", "scheduled"])


def counts(progress):
    names = ("pending", "completed", "skipped", "failed", "cancelled")
    fields = progress if isinstance(progress, dict) else vars(progress)
    assert sum(fields[name] for name in names) == fields["total"]
    return {name: fields[name] for name in names if fields[name]}


def sent_as(name, *messages, on_finish=None, delay=None):
    with JobSet(name, on_finish=on_finish) as jobs:
        jobs.send(messages, delay=delay)
    return jobs
