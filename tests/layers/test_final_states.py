"""Each job ends for good in one step, once, however often it has waited or been retried."""

import pytest

from dq_middleware import Control, Debounce, Deduplicate, FairShare, RateLimited, current_job
from dq_middleware.worker.completer import Completer

from .timelines import actor_with, completes_late, failing_if, skips


@pytest.fixture
def ends(monkeypatch):
    """The final states by message id. Each call of the step is made twice."""
    states, end = {}, Completer._end

    def recording(self, delivery, state, *others):
        states.setdefault(delivery.subject.message_id, []).append(state)
        end(self, delivery, state, *others)
        end(self, delivery, "dead", *others)
        assert delivery.final_state == state

    monkeypatch.setattr(Completer, "_end", recording)
    return states


@pytest.mark.parametrize("outer", [[], [FairShare("tenant")]], ids=["from the broker", "from the waiting room"])
def test_each_way_to_end_has_its_state(dq, ends, outer):
    retries = {"max_retries": 1, "min_backoff": 1000, "max_backoff": 1000}
    debounced, once = actor_with([*outer, Debounce(5)]), actor_with([*outer, Deduplicate()])
    limited = actor_with([*outer, RateLimited(1, 60)], max_age=10_000)
    sent = [
        (actor_with(outer, completes_late(dq), **retries).send_with_options(delay=1000), "completed"),
        (actor_with(outer, failing_if, **retries).send(), "dead"),
        (actor_with(outer, skips).send(), "skipped"),
        (actor_with(outer, lambda: Control().cancel(current_job().message.message_id)).send(), "cancelled"),
        (debounced.send(), "replaced"),
        (debounced.send(), "completed"),
        (once.send(), "completed"),
        (once.send(), "skipped"),
        (limited.send(), "completed"),
        (limited.send(), "expired"),
    ]
    dq.advance(100)

    assert [ends[message.message_id] for message, _ in sent] == [[state] for _, state in sent]
    assert len(Control().history(state="failed")) == 2
