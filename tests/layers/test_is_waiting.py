"""Other middleware can tell a job that waits from one that was skipped."""

import dramatiq
import pytest
from dramatiq.middleware import SkipMessage

from dq_middleware import RateLimited, RetryAfter, Skip, Snooze, is_waiting

from .timelines import actor_with


def raises_once(error):
    errors = [error]

    def body():
        if errors:
            raise errors.pop()

    return body


@pytest.mark.parametrize("position", [0, 99], ids=["first", "last"])
@pytest.mark.parametrize(
    ("layers", "error", "seen"),
    [
        ([RateLimited(1, 10)], None, ["done", "waiting", "done"]),
        ([RateLimited(1, 10, on_blocked="skip")], None, ["done", "skipped"]),
        ([Skip(when=True)], None, ["skipped", "skipped"]),
        ([], Snooze(5), ["waiting", "done", "done"]),
        ([], RetryAfter(5), ["waiting", "done", "done"]),
        ([], SkipMessage(), ["skipped", "done"]),
    ],
)
def test_a_hook_is_told_which_jobs_come_back(dq, broker, position, layers, error, seen):
    statuses = []

    class Statuses(dramatiq.Middleware):
        def after_skip_message(self, broker, message):
            statuses.append("waiting" if is_waiting(message) else "skipped")

        def after_process_message(self, broker, message, **_):
            statuses.append("waiting" if is_waiting(message) else "done")

    broker.middleware.insert(position, Statuses())
    actor = actor_with(layers, raises_once(error) if error else lambda: None)
    actor.send()
    actor.send()
    dq.advance(60)

    assert statuses == seen
