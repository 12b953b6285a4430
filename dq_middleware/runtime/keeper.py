"""Keeps a process's leases and claims alive, in one call, and corrects the times of late starts."""

import threading
import time
from collections import defaultdict

from ..errors import ScriptError, StoreError
from ..events import LockLost, Subject
from ..layers.base import BoundGuard
from ..rules import LOCK, THROTTLE, Rule, microseconds
from ..store.operations import Claim, LateStart
from .app import App

# Late starts are gathered for this long, so that a burst of them costs one call.
_RESTAMP_DELAY = 0.02


class Hold:
    """What Redis granted a job for one guard."""

    __slots__ = (
        "asked_at",
        "encoded",
        "granted_at",
        "guard",
        "holder",
        "is_lost",
        "job",
        "renewed_at",
        "rule",
        "started_at",
    )

    def __init__(
        self,
        job: Subject,
        guard: BoundGuard,
        rule: Rule,
        encoded: str,
        holder: str,
        granted_at: str,
        asked_at: float,
    ) -> None:
        self.job = job
        self.guard = guard
        self.rule = rule
        self.encoded = encoded
        #: Empty unless it is a lease.
        self.holder = holder
        #: On Redis's clock. `asked_at` is on this process's, and no later.
        self.granted_at = granted_at
        self.asked_at = self.renewed_at = asked_at
        self.started_at = 0.0
        self.is_lost = False

    @property
    def seconds_left(self) -> float:
        """Until `release_after`."""
        if self.rule.kind != LOCK or not self.rule.span:
            return float("inf")
        return self.asked_at + self.rule.span / 1e6 - time.monotonic()


class Keeper:
    def __init__(self, app: App) -> None:
        self.leases: set[Hold] = set()
        self.claims: set[Claim] = set()
        self._app = app
        self._late: list[Hold] = []
        self._has_news = threading.Event()

    def report_late_start(self, hold: Hold) -> None:
        self._late.append(hold)
        if not self._has_news.is_set():
            self._has_news.set()

    def report_unheld_at_release(self, hold: Hold, ended_at: float) -> None:
        """A lease that only lapsed while its release was held up was not lost to the job, which ended at `ended_at`."""
        now = time.monotonic()
        lapses_at = min(hold.renewed_at + self._app.settings.lease, now + hold.seconds_left)
        if not ended_at < lapses_at < now:
            self.report_loss(hold)

    def report_loss(self, hold: Hold) -> None:
        if hold.is_lost:
            return
        hold.is_lost = True
        if hold.rule.kind != THROTTLE:
            is_spent = hold.seconds_left <= 0
            self._app.events.emit(
                LockLost(hold.job, hold.guard.name, hold.rule.key, "release_after" if is_spent else "lapsed")
            )

    def rouse(self) -> None:
        self._has_news.set()

    def keep(self, stopping: threading.Event) -> None:
        interval = self._app.settings.lease / 3
        renew_at = time.monotonic() + interval
        while not stopping.is_set():
            if self._has_news.wait(max(0.0, renew_at - time.monotonic())):
                stopping.wait(_RESTAMP_DELAY)
                self._has_news.clear()
            try:
                if time.monotonic() >= renew_at:
                    renew_at = time.monotonic() + interval
                    self._renew()
                self._restamp()
            except StoreError as error:
                self._app.store_outage.failed(str(error))
                renew_at = min(renew_at, time.monotonic() + 0.25)
            except ScriptError as error:
                self._app.store_refused(error)

    def _renew(self) -> None:
        live = []
        for hold in self.leases.copy():
            if hold.seconds_left <= 0:
                self.report_loss(hold)
            elif not hold.is_lost:
                live.append(hold)
        claims = self.claims.copy()
        if not live and not claims:
            return
        lease, asked_at = self._app.settings.lease, time.monotonic()
        leases = [(hold.encoded, hold.holder, max(0.0, min(lease, hold.seconds_left))) for hold in live]
        store = self._app.store
        has_moved = any(hold.renewed_at < store.connection.moving_at for hold in live)
        for hold, is_live in zip(live, store.renew(leases, claims, restore=has_moved), strict=True):
            if is_live:
                hold.renewed_at = asked_at
            elif hold in self.leases:
                # One that was released meanwhile is not lost.
                self.report_loss(hold)

    def _restamp(self) -> None:
        starts: defaultdict[str, list[LateStart]] = defaultdict(list)
        late = self._late.copy()
        for hold in late:
            granted_at, counts_from = int(hold.granted_at), hold.started_at - allowed_delay(hold.rule)
            by_grant = granted_at + microseconds(counts_from - hold.asked_at)
            starts[hold.encoded].append(LateStart(granted_at, by_grant, microseconds(counts_from - time.monotonic())))
        if starts:
            try:
                self._app.store.restamp(starts)
            except ScriptError as error:
                self._app.store_refused(error)
            # Only now, so that a call that met an outage is made again.
            del self._late[: len(late)]


def allowed_delay(rule: Rule) -> float:
    """How long after its grant a job may start unreported: half of the margin in rate.lua."""
    return max(0.005, rule.span / 2000e6) / 2
