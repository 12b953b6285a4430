"""Carries out `JobSet` for one broker, in a sender as well as in a worker."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from dramatiq import Message
from dramatiq.common import q_name

from ..adapters.broker import BrokerAdapter
from ..core.errors import ConfigurationError, JobSetError, ScriptError, StoreError
from ..core.job_set import SetReference
from ..core.logs import logger
from ..core.message_options import PROGRESS_KEYWORD, UNCONFIRMED
from ..core.parcels import Membership, Parcel
from ..core.progress import JobSetProgress
from ..core.sending import Sending
from ..core.settings import Settings
from ..core.values import LONGEST_SECONDS
from ..execution.actor_spec import ActorSpec
from ..store.admin import job_sets
from ..store.connection import Connection
from ..store.ids import job_id
from ..store.job_sets import BlockState, keep_set, open_set
from ..store.operations import Store
from .loop import Loop

# A sender that has been silent for two such spans counts as dead.
# The shortest outlasts a `Loop`'s pause after an error.
_LEASES_PER_SPAN, _SHORTEST_SPAN = 2, 3


class OpenSet:
    """Shows Redis that a set's `with` block is still running, and then that it has ended."""

    def __init__(self, connection: Connection, id: str, name: str, span: float, on_close: Callable[[], None]) -> None:
        self.id = id
        self._connection, self._name, self._interval, self._on_close = connection, name, span / 4, on_close
        #: What the background thread is to tell Redis, and when.
        self._state: BlockState = "open"
        self._due_at = time.monotonic() + self._interval
        self._loop = Loop("job-set", self._tell_if_due)
        self._loop.start()

    def close(self, *, is_abandoned: bool) -> None:
        """It does not raise in an outage, since the members are sent and the caller must not send them again."""
        self._state = "abandoned" if is_abandoned else "closed"
        self._on_close()
        try:
            self._tell()
        except (StoreError, ScriptError) as error:
            logger.warning("Job set %r is closed once Redis is back, if this process lives. %s", self._name, error)
            self._due_at = 0
            self._loop.notify()

    def _tell_if_due(self) -> float:
        if self._due_at <= time.monotonic():
            self._tell()
        return self._due_at - time.monotonic()

    def _tell(self) -> None:
        keep_set(self._connection, self.id, state := self._state)
        self._due_at = time.monotonic() + self._interval
        if state != "open":
            self._loop.stop()


@dataclass(eq=False, repr=False)
class JobSets:
    _store: Store
    _settings: Settings
    _broker: BrokerAdapter
    _actors: Mapping[str, ActorSpec]
    _send_all: Callable[[Sequence[Parcel], int | None], None]

    def open(self, name: str, on_finish: Message[Any] | None) -> OpenSet:
        on_finish = on_finish and self._with_place_for_progress(on_finish)
        span = min(max(_LEASES_PER_SPAN * self._settings.lease, _SHORTEST_SPAN), LONGEST_SECONDS)
        if (id := open_set(self._store, name, on_finish, span, self._settings.history_ttl)) is None:
            raise JobSetError(
                f"Job set {name!r} is already open, or its members have not all ended. "
                "Use another name, or call `send` without a `with` block to add to that set."
            )
        return OpenSet(self._store.connection, id, name, span, partial(self._count_as_waiting, on_finish))

    def sending(self, job_set: SetReference, is_by_member: bool, delay: float | timedelta | None) -> Sending:
        id = job_set.id or job_sets.read(self._store.connection, job_set).id
        membership = Membership(id, "child" if is_by_member else "new", name=job_set.name)
        return Sending(partial(self._send_each_once, id), delay, membership)

    def progress(self, job_set: SetReference) -> JobSetProgress:
        return job_sets.read(self._store.connection, job_set).progress

    def cancel(self, job_set: SetReference) -> JobSetProgress:
        return job_sets.cancel(self._store.connection, job_set)

    def _count_as_waiting(self, on_finish: Message[Any] | None) -> None:
        """A stub broker's `join` is to wait for `on_finish` from the end of the block."""
        if on_finish is not None:
            self._broker.count_waiting(q_name(on_finish.queue_name), 1)

    def _with_place_for_progress(self, on_finish: Message[Any]) -> Message[Any]:
        """An actor that cannot take the progress is refused now, and not only when the last member has ended."""
        actor = self._actors.get(on_finish.actor_name)
        if (keyword := actor.target.progress_keyword(on_finish) if actor else "") is None:
            raise ConfigurationError(
                f"JobSet: on_finish gets the set's progress, and {on_finish.actor_name!r} has no place for it. "
                "Give its function a last parameter for it, or its job class a field `progress: dict | None = None`."
            )
        return on_finish.copy(options={PROGRESS_KEYWORD: keyword}) if keyword else on_finish

    def _send_each_once(self, set_id: str, parcels: Sequence[Parcel], delay: int | None) -> None:
        """A message whose earlier send had no answer may have joined and ended, and must not count again."""
        repeats = {job_id(each.original.message_id): each for each in parcels if UNCONFIRMED in each.original.options}
        for job in job_sets.members_among(self._store.connection, set_id, {*repeats}) if repeats else ():
            del repeats[job].original.options[UNCONFIRMED]
            repeats[job].state = "sent"
        try:
            self._send_all([parcel for parcel in parcels if parcel.state != "sent"], delay)
        finally:
            for parcel in parcels:
                if parcel.state == "unknown":
                    parcel.original.options.setdefault(UNCONFIRMED, [{}, None])
