"""Helpers that let a test state a timeline as a table."""

import itertools

import dramatiq
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import SkipMessage

from dq_middleware import JobMiddleware, Snooze, current_job
from dq_middleware.testing import Harness

_numbers = itertools.count()


def fresh_harness():
    """For Hypothesis, whose examples would share one fixture."""
    broker = StubBroker()
    broker.add_middleware(JobMiddleware())
    dramatiq.set_broker(broker)
    return Harness(broker)


def actor_with(layers, body=lambda *args, **kwargs: None, name=None, **options):
    """Declares an actor that is not retried, unless `options` say so."""
    options = {"max_retries": 0, "actor_name": name or f"actor_{next(_numbers)}", **options}
    return dramatiq.actor(body, middleware=layers, **options)


def taking(dq):
    """A job's body that lasts as long as its first argument says."""
    return lambda seconds=0, key=None: dq.advance(seconds) if seconds else None


def failing_if(should_fail=True):
    if should_fail:
        raise OSError("down")


def completes_late(dq):
    """A job's body that snoozes, then fails, and succeeds in its retry."""

    def body():
        if dq.now < 2:
            raise Snooze(2)
        failing_if(current_job().attempt == 1)

    return body


def skips():
    raise SkipMessage


def play(dq, actor, sends, until=10_000):
    """Sends a job at each time (a tuple adds arguments), and gives when each first started, or else its state."""
    messages = []
    for send in sends:
        at, *args = send if isinstance(send, tuple) else (send,)
        messages.append(actor.send_with_options(args=tuple(args), delay=round((at - dq.now) * 1000)))
    dq.advance(until - dq.now)
    return [outcome(dq[message]) for message in messages]


def send_at(dq, actor, sends, until=10_000):
    """Like `play`, for layers that act when a job is sent: each is sent at its time, not delayed until then."""
    messages = []
    for send in sends:
        at, *args = send if isinstance(send, tuple) else (send,)
        if at > dq.now:
            dq.advance(at - dq.now)
        messages.append(actor.send(*args))
    dq.advance(until - dq.now)
    return [outcome(dq[message]) for message in messages]


def outcome(record):
    return record.starts[0] if record.starts else record.state


def through(job, next):
    """A custom layer that does nothing, and so only parts the guards around it."""
    return next(job)
