"""Claims waiting jobs that can start, and hands them to this process's worker threads."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from dramatiq import Message, MessageProxy
from dramatiq.errors import DecodeError

from ..errors import ScriptError, StoreError
from ..events import DataSetAside, MessageSetAside, Subject
from ..failures import describe_failure, is_temporary
from ..marks import REDELIVERED
from ..rules import DEDUPLICATE, decode_rules
from ..store.ids import actor_id, message_id_of, queue_id, split_route
from ..store.operations import Claim, Woken, settlement
from ..store.paging import batches
from ..store.payload import unpack
from .app import App
from .chores import Chores, Step
from .internals import is_rabbitmq
from .keeper import Keeper

logger = logging.getLogger("dq_middleware")

# Nudges bring news of due jobs at once. The poll is for when one is missed.
_POLL_SECONDS = 0.6
# After a call that found nothing: another process was quicker, and will likely be so again.
_LOSER_PAUSE = 0.01
# A claimed job that no thread has started by then goes back for another process.
_START_WITHIN = 0.25
_HAND_OFF_SECONDS = 0.0002
_MOST_CLAIMS_A_CALL = 16
_ENROL_BATCH = 200


class Port(Protocol):
    """The worker, as `internals.WorkerPort` presents it."""

    threads: int

    def queues(self) -> list[str]: ...
    def load(self) -> tuple[int, int]: ...
    def hand(self, message: MessageProxy) -> None: ...
    def take_back(self, message: MessageProxy) -> bool: ...
    def bury(self, queue: str, encoded: bytes) -> None: ...
    def went_to_room(self, message: MessageProxy) -> None: ...
    def left_room(self, message: MessageProxy) -> None: ...


class WokenMessage(MessageProxy):
    """A message that comes from the waiting room, and is acknowledged to it."""

    #: Only on RabbitMQ, whose own messages have it.
    redelivered: bool

    def __init__(self, message: Message[Any], encoded: bytes, claim: Claim, asked_at: float) -> None:
        super().__init__(message)
        self.encoded = encoded
        self.claim = claim
        self.asked_at = asked_at


class Waker:
    def __init__(self, app: App, port: Port, keeper: Keeper, chores: Chores) -> None:
        self._app = app
        self._port = port
        self._keeper = keeper
        self._chores = chores
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._due_at = math.inf
        self._reserved = 0
        self._unstarted: dict[str, WokenMessage] = {}
        self._is_closed = False
        self._queues: dict[str, str] = {}
        self._actors: dict[str, str] = {}
        self._served = " "
        self._served_queues: set[str] = set()
        self._enrolled: tuple[str, list[str], int, int] = ("", [], -1, 0)

    def enrol(self, *, leaving: bool = False) -> None:
        """Tells Redis what this worker serves, if that or Redis's data has changed since the last time."""
        store, queues, plans = self._app.store, self._port.queues(), list(self._app.plans.values())
        if not leaving and self._enrolled == (store.format_record, queues, len(plans), store.alias_count):
            return
        # All that are declared, so that two with one id are found before either has a job.
        declared = self._app.broker.get_declared_queues() - self._app.broker.get_declared_delay_queues()
        for names in batches(sorted(declared), _ENROL_BATCH):
            store.enrol([(queue_id(name), name) for name in names], [], leaving)
        for start in range(0, len(plans) or 1, _ENROL_BATCH):
            batch = plans[start : start + _ENROL_BATCH]
            actors = [(actor_id(plan.name), plan.name) for plan in batch]
            record = store.enrol(actors, [(actor_id(plan.name), plan.fingerprint) for plan in batch], leaving)
        aliases = store.aliases
        self._served_queues = set(queues)
        self._queues = {each: name for name in queues for each in (queue_id(name), aliases.get(name)) if each}
        self._actors = {actor_id(plan.name): plan.name for plan in plans}
        self._served = f" {' '.join([*self._queues, *self._actors])} "
        known = self._enrolled[0]
        if known and known != record and not store.has_lapsed(known):
            logger.error("Redis has lost its data: waiting jobs, locks and counts are gone.")
        self._enrolled = (record, queues, len(plans), len(aliases))

    def wake(self, leaving: MessageProxy | None = None) -> Woken:
        """`leaving` is the message that the calling thread has just finished."""
        return self._claim(partial(self._app.store.wake, self._served), leaving, is_complete=True)

    def thread_is_free(self, leaving: MessageProxy) -> None:
        """Busy threads are never idle, so each looks for due work as it finishes a job."""
        if self._due_at <= time.monotonic() and self._room(leaving) > 0:
            try:
                with self._app.using_store():
                    self.wake(leaving)
            except (StoreError, ScriptError):
                # The next poll reports it.
                return

    def release(self, settlements: Sequence[str], route: str, leaving: MessageProxy | None) -> list[str]:
        """Settles guards, and claims a job that was waiting for them in the same call."""
        findings: list[str] = []

        def call(room: int) -> Woken:
            woken, findings[:] = self._app.store.release(settlements, route, room)
            return woken

        if self._claim(call, leaving, is_complete=False, most=1).claims and self._port.threads > 1:
            # The lock is idle until that job's thread has the GIL.
            time.sleep(_HAND_OFF_SECONDS)
        return findings

    def end_claim(
        self,
        claim: Claim,
        ending: str,
        settlements: Sequence[str],
        leaving: MessageProxy | None = None,
        most: int = _MOST_CLAIMS_A_CALL,
    ) -> None:
        """wake.lua lists the endings."""
        try:
            with self._app.using_store() as store:
                call = partial(store.wake, self._served, claim=claim, ending=ending, settlements=settlements)
                self._claim(call, leaving, is_complete=True, most=most)
        except Exception as error:
            if not is_temporary(error):
                # It lapses, and the job comes back.
                self.forget(claim)
            raise
        self.forget(claim)

    def burial(
        self, claim: Claim, queue: str, encoded: bytes, settlements: Sequence[str], leaving: MessageProxy | None
    ) -> list[Step]:
        """The steps that move a woken job to the dead letters. If the broker refuses it, Redis keeps it."""
        endings = ["done"]

        def bury() -> None:
            try:
                self._port.bury(queue, encoded)
            except Exception as error:
                if is_temporary(error):
                    raise
                endings.append("aside")
                message_id = message_id_of(claim.id)
                logger.error("The dead letters of %r refuse job %r: %r", queue, message_id, describe_failure(error))

        return [bury, lambda: self.end_claim(claim, endings[-1], settlements, leaving)]

    def free(self, settlements: Sequence[str]) -> None:
        """Settles guards outside a job's run."""
        with self._app.using_store():
            self.release(settlements, "", None)

    def started(self, claim: Claim) -> None:
        self._unstarted.pop(claim.token, None)

    def forget(self, claim: Claim) -> None:
        self.started(claim)
        self._keeper.claims.discard(claim)

    def give_back(self, message: WokenMessage) -> None:
        claim = message.claim
        self.started(claim)
        # A frozen Redis would hold up a stop for one socket timeout per job.
        do = self._chores.do_later if self._app.store_outage.just_failed else self._chores.do
        do([partial(self.end_claim, claim, "return", claim.unused_grant(), most=0)])

    def close(self) -> None:
        """Claims nothing more, and gives back what has not started."""
        self._is_closed = True
        self._has_news.set()
        self._give_back_unstarted(0)

    def expect(self, seconds: float) -> None:
        """Notes that some job will be due in that time."""
        due_at = time.monotonic() + seconds
        with self._lock:
            is_sooner = due_at < self._due_at
            if is_sooner:
                self._due_at = due_at
        if is_sooner and seconds < _POLL_SECONDS:
            self._has_news.set()

    def serves_more(self) -> None:
        """A consumer has connected, or an actor has been declared."""
        if self._app.connection is not None:
            self.expect(0.02)

    def _room(self, leaving: MessageProxy | None) -> int:
        """How many jobs this process could start now."""
        if self._is_closed:
            return 0
        running, queued = self._port.load()
        unstarted = len(self._unstarted)
        room = self._port.threads - running + (leaving is not None) - unstarted
        if queued > unstarted:
            # Messages from the broker are waiting too, and get half of the threads, or every other turn.
            is_woken = isinstance(leaving, WokenMessage)
            share = self._port.threads // 2 or (not is_woken)
            room = min(room, share - len(self._keeper.claims) + is_woken)
        return room - self._reserved

    def _claim(
        self,
        call: Callable[[int], Woken],
        leaving: MessageProxy | None,
        *,
        is_complete: bool,
        most: int = _MOST_CLAIMS_A_CALL,
    ) -> Woken:
        """`is_complete` says that the reply covers every route, so it replaces what was known to be due."""
        with self._lock:
            room = max(0, min(most, self._room(leaving)))
            self._reserved += room
            if is_complete:
                self._due_at = math.inf
        try:
            asked_at = time.monotonic()
            woken = call(room)
            for claim in woken.claims:
                self._hand_over_or_let_lapse(claim, asked_at)
        finally:
            with self._lock:
                self._reserved -= room
        for what in woken.set_aside:
            where = "set-aside" if " " in what else f"set-aside:{what}"
            self._app.events.emit(DataSetAside(what, self._app.store.connection.prefix + where))
        self.expect(woken.seconds_until_due)
        return woken

    def _hand_over_or_let_lapse(self, claim: Claim, asked_at: float) -> None:
        try:
            self._hand_over(claim, asked_at)
        except Exception:
            self.forget(claim)
            logger.exception("Job %r could not be woken, and waits on.", message_id_of(claim.id))

    def _hand_over(self, claim: Claim, asked_at: float) -> None:
        encoded = unpack(claim.payload, claim.id)
        self._keeper.claims.add(claim)
        try:
            message = Message.decode(encoded)
        except DecodeError:
            queue, actor = split_route(claim.route)
            subject = Subject(self._actors.get(actor, actor), self._queues.get(queue, queue), message_id_of(claim.id))
            self._app.events.emit(MessageSetAside(subject))
            keys = [rule.encode() for rule in decode_rules(claim.rules) if rule.kind == DEDUPLICATE]
            settlements = claim.unused_grant() + [settlement(key, "ended", claim.id) for key in keys]
            self._chores.do(self.burial(claim, subject.queue, encoded, settlements, None))
            return
        if message.queue_name not in self._served_queues and message.queue_name not in self._port.queues():
            self._chores.do([partial(self._move_to_own_queue, claim, message)])
            return
        self._unstarted[claim.token] = woken = WokenMessage(message, encoded, claim, asked_at)
        if is_rabbitmq(self._app.broker):
            woken.redelivered = REDELIVERED in claim.marks
        self._port.hand(woken)

    def _move_to_own_queue(self, claim: Claim, message: Message[Any]) -> None:
        """The job's queue has the same id as one that is served here. Enrolling both gives each an alias."""
        names = [self._queues.get(split_route(claim.route)[0], message.queue_name), message.queue_name]
        with self._app.using_store() as store:
            store.enrol([(queue_id(name), name) for name in names], [], False)
        route = store.route(message.queue_name, message.actor_name)
        self.end_claim(claim, f"move {route}", claim.unused_grant(), most=0)

    def _give_back_unstarted(self, older_than: float) -> None:
        for message in list(self._unstarted.values()):
            if time.monotonic() - message.asked_at >= older_than and self._port.take_back(message):
                self.give_back(message)

    def keep_waking(self) -> None:
        poll_at = resume_at = 0.0
        while not self._is_closed:
            self._has_news.clear()
            self._give_back_unstarted(_START_WITHIN)
            now = time.monotonic()
            is_due = max(self._due_at, resume_at) <= now
            if now < poll_at and not (is_due and self._room(None) > 0):
                # With work due and no thread for it, the next thread to finish will claim it.
                until = min(poll_at, now + 0.02 if is_due else max(self._due_at, resume_at))
                self._has_news.wait(min(until - now, _START_WITHIN))
                continue
            try:
                self.enrol()
                woken = self.wake()
            except StoreError as error:
                self._app.store_outage.failed(str(error))
                resume_at = time.monotonic() + _POLL_SECONDS
            except ScriptError as error:
                self._app.store_refused(error)
                resume_at = time.monotonic() + _POLL_SECONDS
            else:
                self._app.store_outage.succeeded()
                if not woken.claims and woken.seconds_until_due > 0:
                    resume_at = now + _LOSER_PAUSE
            poll_at = time.monotonic() + _POLL_SECONDS

    def keep_listening(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                for nudge in self._app.store.connection.nudges(tick=1.0):
                    if stopping.is_set():
                        return
                    if nudge is not None:
                        queue, actor = split_route(nudge[0])
                        if queue in self._queues and actor in self._actors:
                            self.expect(nudge[1])
            except (StoreError, ScriptError):
                # The poll reports an outage, and covers for a Redis that forbids the channel.
                stopping.wait(2.0)
