"""Records how jobs ended, unless they succeeded. Records are written in batches, and no job waits for that."""

import hashlib
import math
import sys
import time
from collections import deque
from contextlib import suppress

from dramatiq.common import q_name

from ..core.errors import ScriptError, StoreError
from ..core.failure_text import LONGEST_TEXT, failure_text, traceback_text
from ..core.keys import readable_key
from ..core.message_options import DUPLICATE_OF
from ..core.outcome import Failed, Outcome, Skipped
from ..core.placement import NO_TENANT
from ..core.settings import Settings
from ..store import logs
from ..store.ids import job_id
from ..store.logs import Entry, Log
from ..store.operations import Store
from .deliveries import FollowUps, WorkerDelivery
from .loop import Loop

_RECORDS_PER_CALL = 100
# If an outage leaves more records unwritten than this, the oldest are dropped.
_MOST_UNWRITTEN = 20_000
# Calls are this far apart, since records can come by the thousand.
_GATHER_SECONDS = 0.02
_RETRY_SECONDS = 0.5


class History:
    def __init__(self, store: Store, settings: Settings, dead_letter_seconds: float) -> None:
        self._store = store
        self._clock = store.precise_now
        self._skips = Log(logs.SKIPS, settings.history, settings.history_ttl)
        self._ends = self._skips._replace(name=logs.ENDS)
        self._dead_letter_seconds = dead_letter_seconds
        self._unwritten: deque[Entry] = deque(maxlen=_MOST_UNWRITTEN)
        self._written_at = 0.0
        self.loop = Loop("history", self._gather_and_write, runs_at_stop=True)

    def note_failure(self, delivery: WorkerDelivery, outcome: Outcome | None, follow_ups: FollowUps) -> None:
        error = _cause_of_failure(delivery, outcome, follow_ups)
        dead_letters = Log(
            logs.dead_letter_log(q_name(delivery.subject.queue)),
            logs.MOST_DEAD_LETTERS,
            self._dead_letter_seconds,
        )
        traceback = self._note_traceback(outcome.error) if isinstance(outcome, Failed) else None
        details = {"state": "failed", "error": error, "traceback": traceback, **_blocker(delivery)}
        # Without middleware that retries jobs, a failed job is no dead letter.
        self._add([self._ends, dead_letters] if delivery.proxy.failed else [self._ends], delivery, **details)

    def _note_traceback(self, error: BaseException) -> str:
        """Queues a traceback for writing, and returns its id.

        Equal tracebacks share one string, because an outage can leave thousands of them unwritten.
        """
        text = sys.intern(traceback_text(error))
        id = hashlib.blake2b(ascii(text).encode(), digest_size=6).hexdigest()
        if self._store.has_redis:
            log = Log(logs.TRACEBACKS, logs.MOST_TRACEBACKS, self._dead_letter_seconds)
            self._unwritten.append(Entry(log, id, {"text": text}))
        return id

    def note_skip(self, delivery: WorkerDelivery, outcome: Outcome | None) -> None:
        """Records a skipped job. If `outcome` is not `Skipped`, other middleware or the job raised `SkipMessage`."""
        if delivery.is_cancelled and not delivery.is_set_cancelled:
            # The cancel command has already recorded the job.
            return
        if not isinstance(outcome, Skipped):
            self._add([self._skips], delivery, state="skipped", layer="SkipMessage")
        elif outcome.is_cancelled:
            self._add([self._ends], delivery, state="cancelled", layer="JobSet" if outcome.is_for_job_set else None)
        else:
            owner = delivery.job.message.options.get(DUPLICATE_OF)
            owner, successor = None if owner is None else str(owner), outcome.replaced_by or None
            self._add(
                [self._skips],
                delivery,
                state="skipped",
                duplicate_of=owner,
                replaced_by=successor,
                **_blocker(delivery),
            )

    def _add(self, wanted: list[Log], delivery: WorkerDelivery, **details: object) -> None:
        if not self._store.has_redis:
            return
        (actor, queue, message_id), tenant = delivery.subject, delivery.tenant()
        record = {
            "actor": str(actor)[:LONGEST_TEXT],
            "queue": q_name(queue),
            "tenant": None if tenant == NO_TENANT else tenant,
            # The log has only the time of the write, which may come after a later success of the same message.
            "ended_at": self._clock(),
            **details,
        }
        self._unwritten.extend(Entry(log, job_id(message_id), record) for log in wanted if log.most)
        self.loop.notify()

    def write(self) -> None:
        while self._unwritten:
            batch = [self._unwritten.popleft() for _ in range(min(len(self._unwritten), _RECORDS_PER_CALL))]
            try:
                logs.write(self._store.connection, batch)
            except StoreError:
                self._unwritten.extendleft(reversed(batch))
                raise

    def _gather_and_write(self) -> float:
        self.loop.stopping.wait(self._written_at + _GATHER_SECONDS - time.monotonic())
        self._written_at = time.monotonic()
        try:
            # The poller reports outages. If Redis is merely full, a failed record must not delay jobs.
            with suppress(StoreError):
                if not self._store.outage.just_failed:
                    self.write()
        except ScriptError as error:
            self._store.note_failure(error)
        return _RETRY_SECONDS if self._unwritten else math.inf


def _blocker(delivery: WorkerDelivery) -> dict[str, object]:
    layer, key = delivery.ended_by
    return {"layer": layer or None, "key": readable_key(key) or None}


def _cause_of_failure(delivery: WorkerDelivery, outcome: Outcome | None, follow_ups: FollowUps) -> str:
    if isinstance(outcome, Failed):
        return failure_text(outcome.error)
    if follow_ups.is_refused:
        return "A message that had to be sent for the job was refused. The worker's log has the cause."
    if delivery.actor is None:
        return f"ActorNotFound: the worker has no actor named {delivery.subject.actor!r}."
    if (seconds := delivery.seconds_until_too_old()) is not None and seconds <= 0:
        return "The job was past its max_age."
    return "Other middleware has failed the job."
