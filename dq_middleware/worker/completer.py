"""Acts on a job's outcome: sends its follow-ups, frees its guards and keys, and then acknowledges it.

The order is always the same. A step that fails in an outage is repeated in the background, and the later steps wait for
it.
"""

from functools import partial

from dramatiq import Broker

from ..adapters.groups import keep_barrier
from ..adapters.worker import was_skipped
from ..core.message_options import job_set_id
from ..core.outcome import Completed, Failed, FinalState, Outcome, PutBack, Skipped, Waiting
from ..core.rules import Settlement
from ..store.job_sets import end_members
from ..store.operations import Store
from .deliveries import FollowUps, Resend, WorkerDelivery
from .history import History
from .pending_writes import PendingWrites, Step
from .successes import Successes


class Completer:
    def __init__(
        self,
        broker: Broker,
        store: Store,
        resend: Resend,
        pending: PendingWrites,
        history: History,
        successes: Successes,
    ) -> None:
        self._successes = successes
        self._history = history
        self._broker = broker
        self._store = store
        self._resend = resend
        self._pending = pending

    def complete(self, delivery: WorkerDelivery, outcome: Outcome | None, follow_ups: FollowUps) -> None:
        """Completes a delivery. `outcome` is None if other middleware kept the job from reaching the executor."""
        wait = outcome if isinstance(outcome, (Waiting, PutBack)) else None
        keep_barrier(self._broker, delivery.job.message, is_waiting=wait is not None, sent_ids=follow_ups.message_ids)
        if isinstance(wait, PutBack):
            wait = delivery.put_back(wait, follow_ups, self._resend)
        self.acknowledge(delivery, wait, follow_ups, outcome)
        delivery.leave_thread()

    def acknowledge(
        self,
        delivery: WorkerDelivery,
        wait: Waiting | PutBack | None,
        follow_ups: FollowUps,
        outcome: Outcome | None = None,
    ) -> None:
        # The rest depends on whether the follow-ups could be sent.
        self._pending.write([*follow_ups.unsent, partial(self._after_follow_ups, delivery, wait, follow_ups, outcome)])

    def _after_follow_ups(
        self, delivery: WorkerDelivery, wait: Waiting | PutBack | None, follow_ups: FollowUps, outcome: Outcome | None
    ) -> None:
        # The seconds until the job is back, or None if it has ended for good.
        back_in = follow_ups.retry_seconds if wait is None else wait.seconds
        if follow_ups.is_refused and back_in is None:
            delivery.proxy.fail()
        # A delayed message is acknowledged as it moves to its queue.
        is_moving = outcome is None and "eta" in delivery.job.message.options and not delivery.proxy.failed
        if back_in is None and not is_moving:
            self._end(delivery, _final_state(delivery, outcome), outcome, follow_ups)
            return
        self._successes.retract(delivery)
        keys = [] if back_in is None else _keys_if_too_old(delivery, back_in)
        # Other middleware may have made this message a dead letter, although its retry is on its way.
        records = [partial(self._history.note_failure, delivery, outcome, follow_ups)] if delivery.proxy.failed else []
        self._pending.write([*records, *delivery.acknowledgement(wait, keys)])

    def _end(self, delivery: WorkerDelivery, state: FinalState, outcome: Outcome | None, follow_ups: FollowUps) -> None:
        """Ends a job for good: records how, frees its keys, and acknowledges it. A second call does nothing.

        A job set counts its member as the claim on it ends, and so only once.
        The keys have no lease, so they would leak if they came last and the worker were killed just before.
        """
        if delivery.final_state is not None:
            return
        if state == "completed":
            self._successes.confirm(delivery)
        else:
            self._successes.retract(delivery)
        delivery.final_state = state
        # Recording is a separate step, so that an error in it cannot prevent the acknowledgement.
        records: list[Step] = []
        if state in ("dead", "expired") or (state == "failed" and isinstance(outcome, Failed)):
            records = [partial(self._history.note_failure, delivery, outcome, follow_ups)]
        elif state in ("skipped", "replaced", "cancelled"):
            records = [partial(self._history.note_skip, delivery, outcome)]
        if delivery.must_rejoin and self._store.has_redis:
            member = job_set_id(delivery.job.message.options), delivery.subject.message_id, state
            records.append(partial(end_members, self._store.connection, [member]))
        steps = records + delivery.acknowledgement(None, delivery.message_keys.settlements())
        # A dead letter may be retried, and has paid already.
        if delivery.charges and not delivery.proxy.failed:
            steps.append(delivery.close_charges)
        self._pending.write(steps)


def _final_state(delivery: WorkerDelivery, outcome: Outcome | None) -> FinalState:
    if delivery.proxy.failed:
        lifetime = None if delivery.was_executed else delivery.seconds_until_too_old()
        return "expired" if lifetime is not None and lifetime <= 0 else "dead"
    if isinstance(outcome, Skipped):
        return "cancelled" if outcome.is_cancelled else "replaced" if outcome.is_replaced else "skipped"
    if was_skipped(delivery.proxy):
        return "cancelled" if delivery.is_cancelled else "skipped"
    return "completed" if isinstance(outcome, Completed) else "failed"


def _keys_if_too_old(delivery: WorkerDelivery, back_in: float) -> list[Settlement]:
    """Returns the settlements that free the keys of a job that will be past its `max_age` when it is back."""
    settlements = delivery.message_keys.settlements()
    lifetime = delivery.seconds_until_too_old() if settlements else None
    return settlements if lifetime is not None and lifetime <= back_in else []
