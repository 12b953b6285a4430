"""Acts on a job's outcome: sends its follow-ups, frees its guards and keys, and then acknowledges it.

The order is always the same. A step that fails in an outage is repeated in the background, and the later steps wait for
it.
"""

from functools import partial

from dramatiq import Broker

from ..adapters.groups import keep_barrier
from ..adapters.worker import was_skipped
from ..core.outcome import Outcome, PutBack, Waiting
from ..core.rules import Settlement
from .deliveries import FollowUps, Resend, WorkerDelivery
from .history import History
from .pending_writes import PendingWrites, Step


class Completer:
    def __init__(self, broker: Broker, resend: Resend, pending: PendingWrites, history: History) -> None:
        self._history = history
        self._broker = broker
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
        # Recording is a separate step, so that an error in it cannot prevent the acknowledgement.
        records: list[Step] = []
        if delivery.proxy.failed:
            records = [partial(self._history.note_failure, delivery, outcome, follow_ups)]
        elif back_in is None and was_skipped(delivery.proxy):
            records = [partial(self._history.note_skip, delivery, outcome)]
        self._pending.write(records + delivery.acknowledgement(wait, _keys_to_free(delivery, back_in)))


def _keys_to_free(delivery: WorkerDelivery, back_in: float | None) -> list[Settlement]:
    """Returns the settlement that frees the `Deduplicate` key of a job that still holds it and will not run again.

    The key must be freed before the acknowledgement. It has no lease, so it would leak if the worker were killed
    between the acknowledgement and the release.
    """
    settlements = delivery.message_keys.settlements()
    # A delayed message is acknowledged as it moves to its queue.
    if not settlements or ("eta" in delivery.proxy.options and not delivery.proxy.failed):
        return []
    if back_in is None:
        return settlements
    lifetime = delivery.seconds_until_too_old()
    return settlements if lifetime is not None and lifetime <= back_in else []
