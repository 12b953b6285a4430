"""Renews all of a process's leases and claims in one call, and corrects the recorded times of late starts."""

import time
from collections import defaultdict

from ..core.errors import ScriptError, StoreError
from ..core.events import Events
from ..core.rules import microseconds
from ..execution.permits import PermitLifecycle
from ..store.companion import Companion
from ..store.operations import Store
from ..store.replies import Claim
from ..store.requests import LateStart
from .loop import Loop

# Late starts are gathered for this long, so that a burst of them costs one call.
_CORRECTION_DELAY = 0.02


class LeaseRenewer:
    def __init__(self, store: Store, events: Events) -> None:
        #: The claims to renew, by claim token.
        self.claims: dict[str, Claim] = {}
        #: It must be started before a job can take the GIL.
        self.companion = Companion(store)
        self._store = store
        self._renew_at = 0.0
        self.loop = Loop("lease-renewer", self._renew_and_correct, runs_at_stop=True)
        self.permits = PermitLifecycle(store.lease, events, self.loop.notify)

    def _renew_and_correct(self) -> float:
        interval = self._store.lease / 3
        self._renew_at = self._renew_at or time.monotonic() + interval
        if self.permits.late_starts:
            self.loop.stopping.wait(_CORRECTION_DELAY)
        try:
            if time.monotonic() >= self._renew_at:
                self._renew_at = time.monotonic() + interval
                self._renew()
                self.companion.note_renewal()
            self._correct_late_starts()
        except (StoreError, ScriptError) as error:
            self._store.note_failure(error)
            if isinstance(error, StoreError):
                self._renew_at = min(self._renew_at, time.monotonic() + 0.25)
        return self._renew_at - time.monotonic()

    def _renew(self) -> None:
        live = []
        for permit in self.permits.leases.copy():
            if permit.seconds_left <= 0:
                self.permits.report_loss(permit)
            elif not permit.is_lost:
                live.append(permit)
        claims = list(self.claims.values())
        if not live and not claims:
            return
        lease, asked_at = self._store.lease, time.monotonic()
        leases = [(permit.encoded, permit.holder, max(0.0, min(lease, permit.seconds_left))) for permit in live]
        for permit, is_live in zip(live, self._store.renew(leases, claims), strict=True):
            if is_live:
                permit.renewed_at = asked_at
            elif permit in self.permits.leases:
                # A lease that was released meanwhile is not lost.
                self.permits.report_loss(permit)

    def _correct_late_starts(self) -> None:
        starts: defaultdict[str, list[LateStart]] = defaultdict(list)
        late = self.permits.late_starts.copy()
        for permit in late:
            granted_at, counts_from = int(permit.grant.granted_at), permit.started_at - permit.allowed_delay
            by_grant = granted_at + microseconds(counts_from - permit.grant.asked_at)
            starts[permit.encoded].append(LateStart(granted_at, by_grant, microseconds(counts_from - time.monotonic())))
        if starts:
            try:
                self._store.correct_starts(starts)
            except ScriptError as error:
                self._store.note_failure(error)
            # Remove them only now, so that a call that failed in an outage is repeated.
            del self.permits.late_starts[: len(late)]
