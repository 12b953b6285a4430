"""Collects the jobs that have succeeded, for the next check-in to record. No call to Redis is made only for them."""

from collections import deque

from dramatiq.common import q_name

from ..core.rules import microseconds
from ..core.settings import Settings
from ..execution.delivery import Delivery
from ..store.ids import job_id
from ..store.operations import Store
from ..store.requests import SuccessPages
from ..store.successes import encode_success, successes_kept

_LINES_PER_PAGE = 250
# With one more page, a call still stays below the 1 MB that every Redis accepts.
_BYTES_PER_CALL = 850_000


class Successes:
    """Any thread may note and confirm a job. Only one at a time may take jobs for a call."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._clock = store.precise_now
        self._most = successes_kept(settings.history) if store.has_redis else 0
        self._seconds = settings.history_ttl
        # The jobs that have returned, and for which Dramatiq's hooks have yet to run.
        self._unconfirmed: dict[Delivery, str] = {}
        # In an outage the oldest are dropped, as Redis would drop them.
        self._lines: deque[str] = deque(maxlen=self._most)
        self._taken = SuccessPages()
        #: Whether the latest `take` has had to leave jobs for another call.
        self.has_more = False

    @property
    def has_unwritten(self) -> bool:
        return bool(self._lines or self._taken.lines)

    def note(self, delivery: Delivery, run_seconds: float) -> None:
        """Notes that an attempt has succeeded. `confirm` or `retract` follows."""
        if self._most:
            actor, queue, message_id = delivery.subject
            route = self._store.route(q_name(queue), actor)
            self._unconfirmed[delivery] = encode_success(
                job_id(message_id), self._clock(), microseconds(run_seconds), route, delivery.tenant()
            )

    def confirm(self, delivery: Delivery) -> None:
        if line := self._unconfirmed.pop(delivery, None):
            self._lines.append(line)

    def retract(self, delivery: Delivery) -> None:
        """Is for a job that other middleware has failed or retried after all."""
        self._unconfirmed.pop(delivery, None)

    def confirm_all(self) -> None:
        for delivery in self._unconfirmed.copy():
            self.confirm(delivery)

    def take(self) -> SuccessPages:
        """Returns the oldest jobs, as many as fit in a call. It returns the same ones until `forget_taken`."""
        if self._taken.lines:
            self.has_more = bool(self._lines)
            return self._taken
        pages, sizes, left, total_bytes = [], [], len(self._lines), 0
        while left and total_bytes < _BYTES_PER_CALL:
            count = min(left, _LINES_PER_PAGE)
            # The lines are ASCII, so their length is their size.
            pages.append(page := "".join([self._lines.popleft() for _ in range(count)]))
            sizes.append((count, len(page)))
            left, total_bytes = left - count, total_bytes + len(page)
        self._taken, self.has_more = SuccessPages("".join(pages), sizes, self._most, self._seconds), left > 0
        return self._taken

    def forget_taken(self) -> None:
        self._taken = SuccessPages()
