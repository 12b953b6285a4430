"""Carries out `JobSet` for one broker, in a sender as well as in a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from dramatiq import Message

from ..core.errors import JobSetError, ScriptError, StoreError
from ..core.job_set import SetReference
from ..core.logs import logger
from ..core.message_options import UNCONFIRMED
from ..core.parcels import Membership, Parcel
from ..core.progress import JobSetProgress
from ..core.sending import Sending
from ..core.settings import Settings
from ..core.values import LONGEST_SECONDS
from ..store.admin import job_sets
from ..store.connection import Connection
from ..store.ids import job_id
from ..store.job_sets import keep_set, open_set
from ..store.operations import Store
from .loop import Loop

# A sender that has been silent for two such spans counts as dead.
# The shortest outlasts a `Loop`'s pause after an error.
_LEASES_PER_SPAN, _SHORTEST_SPAN = 2, 3


class OpenSet:
    """Shows Redis that a set's `with` block is still running, and then that it has ended."""

    def __init__(self, connection: Connection, id: str, name: str, span: float) -> None:
        self.id = id
        self._connection, self._name, self._interval = connection, name, span / 4
        self._state: Literal["open", "closed", "abandoned"] = "open"
        self._is_new = True
        self._loop = Loop("job-set", self._keep)
        self._loop.start()

    def close(self, *, is_abandoned: bool) -> None:
        """It does not raise in an outage, since the members are sent and the caller must not send them again."""
        self._state = "abandoned" if is_abandoned else "closed"
        try:
            self._keep()
        except (StoreError, ScriptError) as error:
            logger.warning("Job set %r is closed once Redis is back, if this process lives. %s", self._name, error)
            self._loop.notify()

    def _keep(self) -> float:
        state, is_new, self._is_new = self._state, self._is_new, False
        if state != "open" or not is_new:
            keep_set(self._connection, self.id, state)
        if state != "open":
            self._loop.stop()
        return self._interval


@dataclass(eq=False, repr=False)
class JobSets:
    _store: Store
    _settings: Settings
    _send_all: Callable[[Sequence[Parcel], int | None], None]

    def open(self, name: str, on_finish: Message[Any] | None) -> OpenSet:
        span = min(max(_LEASES_PER_SPAN * self._settings.lease, _SHORTEST_SPAN), LONGEST_SECONDS)
        if (id := open_set(self._store, name, on_finish, span, self._settings.history_ttl)) is None:
            raise JobSetError(
                f"Job set {name!r} is already open, or its members have not all ended. "
                "Use another name, or call `send` without a `with` block to add to that set."
            )
        return OpenSet(self._store.connection, id, name, span)

    def sending(self, job_set: SetReference, is_by_member: bool, delay: float | timedelta | None) -> Sending:
        id = job_set.id or job_sets.read(self._store.connection, job_set).id
        membership = Membership(id, "child" if is_by_member else "new", name=job_set.name)
        return Sending(partial(self._send_each_once, id), delay, membership)

    def progress(self, job_set: SetReference) -> JobSetProgress:
        return job_sets.read(self._store.connection, job_set).progress

    def cancel(self, job_set: SetReference) -> JobSetProgress:
        return job_sets.cancel(self._store.connection, job_set)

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
