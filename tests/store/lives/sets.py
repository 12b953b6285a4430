"""The steps that use job sets, and what their counts must be."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from dq_middleware import JobSet, NotFoundError

_MOST_MEMBERS = 6


@dataclass(eq=False)
class ModelSet:
    real: JobSet
    on_finish_id: str
    members: list = field(default_factory=list)
    is_cancelled: bool = False
    finishes: int = 0

    def add(self, job, message, delay):
        self.real.send(message, delay=delay * 1000 or None)
        self.members.append(job)


class Sets:
    """A part of `World`."""

    def send_to_set(self, *batch):
        """Adds to the latest set while that is small and has not finished, and otherwise opens a new one."""
        last = self.sets[-1] if self.sets else None
        if last and len(last.members) < _MOST_MEMBERS and not last.real.progress().is_finished:
            self.send(*batch, job_set=last)
            return self.follow_set_cancels()
        message = self.broker.actors["on_finish"].message(len(self.sets))
        with JobSet(f"set {len(self.sets)}", on_finish=message) as real:
            self.sets.append(ModelSet(real, message.message_id))
            return self.send(*batch, job_set=self.sets[-1])

    def cancel_set(self, number):
        if self.sets:
            chosen = self.sets[number % len(self.sets)]
            chosen.is_cancelled = chosen.real.cancel().is_cancelled
            self.follow_set_cancels()

    def follow_set_cancels(self):
        for job in (job for each in self.sets if each.is_cancelled for job in each.members):
            self.model.cancel(job)

    def on_finish(self, number, progress):
        with self._noting_faults():
            own = self.sets[number]
            own.finishes += 1
            assert (progress["total"], progress["pending"]) == (len(own.members), 0), f"A set ends wrong: {progress}"
            # A cancel counts the requeued members at once, and a dead letter may have been retried since.
            early = [job for job in own.members if job.end is None and not (job.has_died or own.is_cancelled)]
            assert not early, f"A set has finished before its members: {early}"

    def check_sets(self):
        """A member on the broker counts as what it was, or as pending, until a worker has it."""
        on_broker = {id for ids in self.dq.in_broker() for id in ids}
        for each in self.sets if not self.model.running else ():
            with suppress(NotFoundError):
                real, sure = each.real.progress(), [job for job in each.members if job.id not in on_broker]
                # The cancel has counted a requeued member, although that may still expire on the broker.
                expected = Counter(_count_of(job) for job in sure if not (each.is_cancelled and job.is_diverted))
                found = {"pending": real.pending, "completed": real.completed, "failed": real.failed}
                found["dropped"] = real.skipped + real.cancelled
                assert real.total == len(each.members), f"A set's total is wrong: {real}, {each.members}"
                assert all(found[name] >= expected[name] for name in found), f"A count is wrong: {real}, {each.members}"
                assert real.cancelled <= sum(job.may_be_cancelled or job.end == "removed" for job in each.members)


def _count_of(job):
    if job.end == "removed":
        return "failed" if job.is_deleted_letter else "dropped"
    return {None: "pending", "skipped": "dropped"}.get(job.end, job.end)
