"""Words for the state of a limit."""

from collections.abc import Iterator

from ..control import Limit
from ..core.wording import counted, rough
from ..records.limits import OVERDUE_SECONDS
from .sentence import Sentence

KIND_NAMES = {
    "rate": "rate limit",
    "slots": "concurrency limit",
    "latest": "Latest lock",
    "throttle": "circuit breaker",
    "retry_after": "RetryAfter hold",
    "tenant": "paused tenant",
}


def state_label(limit: Limit) -> str:
    """Names the state. A limit with capacity is not called open while something else keeps all its jobs waiting."""
    if limit.is_stopped and limit.state == "full":
        return "stopped"
    if limit.state != "open":
        return limit.state
    if limit.waiting and limit.paused + limit.unserved >= limit.waiting:
        return "no worker" if limit.unserved else "jobs paused"
    if limit.overdue >= OVERDUE_SECONDS:
        return "no free thread"
    # An open circuit breaker usually means a tripped one.
    return "healthy" if limit.kind == "throttle" else "open"


def time_left(limit: Limit) -> str:
    return f"{rough(limit.room_in)} left" if limit.room_in else ""


def waiting_count(limit: Limit) -> str:
    return f"{limit.waiting:,}{'+' if limit.has_more_waiting else ''}"


def obstacle_sentences(limit: Limit) -> Iterator[Sentence]:
    """Says what keeps the limit's line from moving, apart from the limit being full."""
    if limit.state in ("tripped", "probing"):
        yield breaker_sentence(limit)
    if limit.waiting and limit.is_stopped:
        yield Sentence("The max of key {key} is too low for its next job to start.", "warn", key=limit.key)
    if limit.paused:
        jobs = counted(limit.paused, "job")
        yield Sentence(
            "A pause of an actor, a tenant or another key holds {jobs} on key {key}.", "warn", jobs=jobs, key=limit.key
        )
    if limit.unserved:
        yield Sentence(
            "No worker serves {jobs} on key {key}.", "bad", jobs=counted(limit.unserved, "job"), key=limit.key
        )
    if limit.overdue >= OVERDUE_SECONDS:
        yield Sentence(
            "No thread has been free for {time} for the jobs on key {key}.",
            "warn",
            time=rough(limit.overdue),
            key=limit.key,
        )


def breaker_sentence(limit: Limit) -> Sentence:
    cause = " by {error}." if limit.cause else "."
    outlook = (
        " It lets a job through in {time}." if limit.room_in else " Its line moves again once a job has succeeded."
    )
    template = "The circuit breaker on key {key} was tripped" + cause + outlook
    return Sentence(template, "bad", key=limit.key, error=limit.cause, time=rough(limit.room_in or 0))
