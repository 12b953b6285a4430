"""Checks a worker in with Redis: reports its activity and successes, and fetches paused actors and cancelled jobs."""

import time
from collections.abc import Callable, Mapping

from ..core.errors import ScriptError, StoreError
from ..execution.cancellations import Cancellations
from ..store.ids import actor_id
from ..store.operations import CHECK_IN_SECONDS, REPORT_SECONDS, Store
from ..store.replies import Notice
from ..store.requests import CheckIn
from .activity import Activity
from .loop import Loop
from .served_routes import ServedRoutes
from .successes import Successes


class Notices:
    def __init__(
        self,
        store: Store,
        routes: ServedRoutes,
        cancellations: Cancellations,
        activity: Activity,
        successes: Successes,
        repair_soon: Callable[[], None],
        revoke_early_grants: Callable[[], None],
    ) -> None:
        self._repair_soon = repair_soon
        self._revoke_early_grants = revoke_early_grants
        self._activity = activity
        self._successes = successes
        self._store = store
        self._routes = routes
        self._cancellations = cancellations
        self._interval = min(store.lease, CHECK_IN_SECONDS)
        self._lifetime = 3 * self._interval
        self._due_at = time.monotonic() + self._interval
        self.loop = Loop("notices", self._check_in_if_due)
        self._heard, self._served = "0", ""
        self._pause_ends: Mapping[str, str] = {}

    def is_paused(self, actor: str) -> bool:
        return bool(self._pause_ends) and int(self._pause_ends.get(actor_id(actor), 0)) > self._store.now()

    def check_in_soon(self) -> None:
        self._due_at = 0
        self.loop.notify()

    def compare(self, latest_notice: str) -> None:
        """Asks for a check-in if a poll shows a new notice, or the routes have changed.

        This covers for a missed notification.
        """
        if latest_notice not in ("", self._heard) or self._served != self._routes.all_ids:
            self.check_in_soon()

    def check_in(self) -> None:
        """Checks in with Redis.

        After any news it checks in again, so that a waiting operator knows that the worker has acted. By then,
        every job that had succeeded before the notice is recorded.
        """
        interrupted: list[str] = []
        while True:
            self._served = self._routes.all_ids
            report, progress = self._activity.report(), self._activity.progress()
            news = CheckIn(
                self._served, self._routes.version, self._lifetime, self._heard, interrupted, report, progress
            )
            notice = self._send(news)
            interrupted = self.obey(notice)
            if notice.number == self._heard and not interrupted:
                return
            # A pause or a lower limit must apply to every job that starts after the operator's command has returned.
            self._revoke_early_grants()
            # A job whose result can be read has succeeded, even if its callbacks have yet to be sent.
            self._successes.confirm_all()
            self._heard = notice.number

    def obey(self, notice: Notice) -> list[str]:
        """Acts on a notice, and returns the ids of the jobs that it has interrupted."""
        self._pause_ends = dict(notice.paused_actors)
        if notice.needs_repair:
            self._repair_soon()
        return self._cancellations.obey(notice, self._store.now())

    def check_out(self) -> None:
        self._send(CheckIn("", self._routes.version, 0, self._heard, [], {}, self._activity.progress()))

    def _send(self, news: CheckIn) -> Notice:
        """Sends the news with the successes. If those are too many for one call, as after an outage, more follow."""
        while True:
            try:
                notice = self._store.check_in(news._replace(successes=self._successes.take()))
            except ScriptError:
                # If they are the cause, they must not fail every later check-in too.
                self._successes.forget_taken()
                raise
            self._successes.forget_taken()
            if not self._successes.has_more:
                return notice
            news = news._replace(report={})

    def _check_in_if_due(self) -> float:
        if self._due_at <= time.monotonic() or self._activity.has_news() or self._successes.has_unwritten:
            self._due_at = time.monotonic() + self._interval
            try:
                # The poller finds out when an outage is over.
                if not self._store.outage.just_failed:
                    self._store.brokers.refresh_if_due()
                    self.check_in()
            except (StoreError, ScriptError) as error:
                self._store.note_failure(error)
        return min(self._due_at - time.monotonic(), REPORT_SECONDS)
