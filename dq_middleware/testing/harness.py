from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, Self
from unittest.mock import patch

import dramatiq
from dramatiq import Broker, Message, MessageProxy
from dramatiq.middleware import AsyncIO, GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend as StubRateLimits
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend as StubResults

from ..events import AttemptEnded, Refused
from ..keys import readable_key, stored_key
from ..rules import LOCK, Rule, microseconds
from ..runtime.consumer import RoomConsumer
from ..runtime.internals import process_here
from ..runtime.middleware import app_of, job_middleware_of
from ..runtime.station import Station
from ..store.connection import Connection
from ..store.embedded import embedded_client
from ..store.ids import route_id
from ..store.operations import Arrival, Store, settlement
from ..values import LONGEST_SECONDS, seconds_of
from .record import JobRecord, State
from .transport import Transport

_EPOCH = 1_700_000_000_000_000
_MOST_ATTEMPTS_AT_ONE_TIME = 100_000


class Harness:
    """Inside `with`, jobs sent to the broker run on the calling thread, one at a time, when the test says so."""

    def __init__(self, broker: Broker | None = None) -> None:
        self._broker = broker or dramatiq.get_broker()
        self._app = app_of(self._broker)
        self._clock = _EPOCH
        self._records: dict[str, JobRecord] = {}
        self._transport = Transport(self._broker, lambda: self._clock)
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        app, middleware = self._app, job_middleware_of(self._broker)
        with ExitStack() as exits:
            connection = Connection(embedded_client(), "test", lambda: self._clock)
            exits.callback(app.connect, app.connection)
            app.connect(connection)
            self._station = Station(app, middleware._sender, self._transport)
            exits.callback(self._station.stop)
            self._consumer = RoomConsumer(self._station, self._transport)
            exits.enter_context(patch.object(middleware, "_station", self._station))
            exits.enter_context(patch.multiple(middleware._sender, transport=self._transport.enqueue, _last_stamp=0))
            exits.enter_context(patch.object(self._broker, "middleware", self._middleware_without_servers(exits)))
            exits.callback(app.events.listen(Refused, self._note_refusal))
            exits.callback(app.events.listen(AttemptEnded, self._note_end))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _middleware_without_servers(self, exits: ExitStack) -> list[dramatiq.Middleware]:
        for middleware in self._broker.middleware:
            if isinstance(middleware, Results):
                exits.enter_context(patch.object(middleware, "backend", StubResults()))
            elif isinstance(middleware, GroupCallbacks):
                exits.enter_context(patch.object(middleware, "rate_limiter_backend", StubRateLimits()))
            elif isinstance(middleware, AsyncIO):
                middleware.before_worker_boot(self._broker, None)
                exits.callback(middleware.after_worker_shutdown, self._broker, None)
        # Dramatiq's Prometheus middleware works only in a process of the `dramatiq` command.
        kept = [middleware for middleware in self._broker.middleware if type(middleware).__name__ != "Prometheus"]
        return [*kept, _Recorder(self._records)]

    @property
    def now(self) -> float:
        """Seconds that the clock has been moved."""
        return (self._clock - _EPOCH) / 1e6

    def __getitem__(self, message: Message[Any]) -> JobRecord:
        """The record of a message that was sent."""
        return self._records[message.message_id]

    def jobs(self, state: State | None = None) -> list[JobRecord]:
        """The jobs that were sent, in that order; only those in `state` if it is given."""
        return [record for record in self._records.values() if state in (None, record.state)]

    def drain(self) -> None:
        """Runs every job that can start now, and those that they send."""
        self.advance(0)

    def advance(self, seconds: float | timedelta) -> None:
        """Moves the clock, and runs each job at the time when it can start."""
        end = self._clock + microseconds(seconds_of(seconds, "seconds", allow_zero=True))
        while (due := self._run_what_is_due()) <= end:
            self._clock = int(due)
        self._clock = end

    @contextmanager
    def hold_lock(self, key: str) -> Iterator[None]:
        """Holds the lock of `UniqueJob` and `WithoutOverlapping` on `key`, as a job on another worker would."""
        store = Store(self._app.store.connection, "test", LONGEST_SECONDS, 1)
        rule, route = Rule(LOCK, "f", stored_key(key), max=1).encode(), route_id("test", "test")
        answer = store.admit(Arrival(".held-by-test", route, self._clock, ""), [rule], 0, b"", [])
        if answer[0] != "run":
            raise RuntimeError(f"The lock on {key!r} is held or waited for already.")
        try:
            yield
        finally:
            store.release([settlement(rule, "ended", answer[2])], route, 0)

    def _run_what_is_due(self) -> float:
        """Gives the next time at which something is."""
        waker = self._station.waker
        waker.enrol()
        for _ in range(_MOST_ATTEMPTS_AT_ONE_TIME):
            if (message := next(self._consumer)) is not None:
                self._process(message)
            elif not (woken := waker.wake()).claims and woken.seconds_until_due > 0:
                return min(self._clock + microseconds(woken.seconds_until_due), self._transport.next_delay_end())
        raise RuntimeError("Jobs keep sending or snoozing with no delay, so the queue never drains.")

    def _process(self, message: MessageProxy) -> None:
        record = self._records[message.message_id]
        before = record.layer, record.key
        record.layer = record.key = None
        # So it stays if other middleware skips the message.
        record.state = "skipped"
        self._transport.is_running = True
        try:
            process_here(self._broker, self._consumer, message)
        finally:
            self._transport.is_running = False
        if message.failed:
            record.state = "failed"
        elif getattr(message, "dq_is_waiting", False) and record.layer is None:
            record.layer, record.key = before

    def _note_refusal(self, event: Refused) -> None:
        record = self._records[event.job.message_id]
        record.layer, record.key = event.layer, readable_key(event.key) or None

    def _note_end(self, event: AttemptEnded) -> None:
        record = self._records[event.job.message_id]
        record.state = event.outcome
        if event.run_seconds is not None:
            record.starts.append(self.now)


class _Recorder(dramatiq.Middleware):
    def __init__(self, records: dict[str, JobRecord]) -> None:
        self._records = records

    def after_enqueue(self, broker: Broker, message: Message[Any], delay: int) -> None:
        record = self._records.setdefault(message.message_id, JobRecord(message))
        if record.state == "failed":
            record.state = "retrying"

    def after_process_message(
        self, broker: Broker, message: MessageProxy, *, result: Any = None, exception: BaseException | None = None
    ) -> None:
        record = self._records[message.message_id]
        record.result, record.error = result, exception
