"""Tracks which jobs are to stop, and interrupts those that are running.

An operator cancels single jobs, a job set cancels its members, and `Latest` replaces a running job.
"""

from typing import Any

from dramatiq import Message

from ..core.job import Job
from ..core.message_options import REPLAYED, job_set_id, latest_ticket
from ..core.outcome import Skipped
from ..store.ids import job_id, message_id_of
from ..store.logs import CANCELS
from ..store.replies import Notice
from ..timeouts.interrupts import Cancelled, JobScope
from .delivery import Delivery


class Cancellations:
    """A job is listed before it looks for a request, and a request before it looks for its job, so none is missed."""

    def __init__(self) -> None:
        self.running: dict[JobScope, Delivery] = {}
        # The time of each of the operators' requests, by job id, oldest first.
        self._requests: dict[str, int] = {}
        self._sets: frozenset[str] = frozenset()
        # The successor of each replaced job, by that job's ticket and id.
        self._replaced: dict[str, str] = {}

    def ending_for(self, message: Message[Any]) -> Skipped | None:
        """Returns how the job is to end, if it is to stop."""
        if self._requests and self._is_requested(message):
            return Skipped(is_cancelled=True)
        if self._sets and job_set_id(message.options) in self._sets:
            return Skipped(is_cancelled=True, is_for_job_set=True)
        if self._replaced:
            successor = self._replaced.get(f"{latest_ticket(message.options)} {job_id(message.message_id)}")
            return Skipped(is_replaced=True, replaced_by=message_id_of(successor)) if successor else None
        return None

    def obey(self, notice: Notice, now: int) -> list[str]:
        """Interrupts the jobs that are to stop. Returns the ids of those that an operator has just asked for."""
        new = {job: int(asked_at) for job, asked_at in notice.cancels}
        for job, asked_at in new.items():
            self._requests.pop(job, None)
            self._requests[job] = asked_at
        self._forget_old(now)
        self._sets, replaced = frozenset(notice.cancelled_sets), list(notice.replaced)
        self._replaced = dict(zip(replaced[::2], replaced[1::2], strict=True))
        running = self.running.copy().items() if new or self._sets or self._replaced else ()
        stopped = [job for scope, delivery in running for job in self._interrupt(scope, delivery.job)]
        return [id for job in stopped if (id := job_id(job.message.message_id)) in new]

    def _interrupt(self, scope: JobScope, job: Job) -> list[Job]:
        """Returns the jobs that will end. A batch's call goes on for as long as one of its jobs is to go on."""
        stopped = [each for each in job.batch if self.ending_for(each.message)]
        if len(stopped) < len(job.batch):
            return stopped
        scope.ending = scope.ending or self.ending_for(job.message)
        # A second interrupt would cut the job's own cleanup short.
        return stopped if scope.has_expired or scope.interrupt(Cancelled) else []

    def _is_requested(self, message: Message[Any]) -> bool:
        """A request does not apply to a dead letter that was replayed after the request."""
        replayed_at = message.options.get(REPLAYED)
        return self._requests.get(job_id(message.message_id), 0) > (replayed_at if type(replayed_at) is int else 0)

    def _forget_old(self, now: int) -> None:
        old, excess = list[str](), len(self._requests) - CANCELS.most
        for job, asked_at in self._requests.items():
            if len(old) >= excess and asked_at > now - CANCELS.seconds * 1e6:
                break
            old.append(job)
        for job in old:
            del self._requests[job]
