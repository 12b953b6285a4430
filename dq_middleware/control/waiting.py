"""The jobs in the waiting room: listed, cancelled, moved, or sent back to the broker."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from ..core.errors import ConfigurationError, NotFoundError
from ..store.admin import moving, waiting
from ..store.admin.directory import Directory
from ..store.admin.finding import Finder, Found, Selection, count_of_tenant, ids_of
from ..store.admin.views import Tally, WaitingJobs
from .arguments import checked_key, described, optional_text, page_of
from .base import Commands, Confirm
from .change import Progress
from .message_ids import completed, is_start_of_uuid, typed_id
from .place import opened


class WaitingCommands(Commands):
    """Each takes the jobs that fit all of `key`, `actor`, `tenant` and `queue`, as far as they are given."""

    def waiting_list(
        self,
        *,
        key: str | None = None,
        actor: str | None = None,
        tenant: str | None = None,
        queue: str | None = None,
        limit: int = 30,
        offset: int = 0,
        search: bool = True,
    ) -> WaitingJobs:
        """With `key`, they come in the order of their line.

        Without `search`, it leaves out the jobs that only a search of a large backlog would find.
        """
        directory = self._look()
        finder = Finder(directory, _selection(key, actor, tenant, queue), is_exhaustive=search)
        ids = page_of(finder.quickly(), limit, offset, extra=1)
        jobs = waiting.describe(directory, dict.fromkeys(ids[:limit]))
        if key is None:
            jobs.sort(key=lambda job: -(job.waited or 0))
        return WaitingJobs(jobs, complete=len(ids) <= limit and not finder.has_given_up, has_next_page=len(ids) > limit)

    def waiting_of_tenant(self, tenant: str) -> int:
        """How many of a tenant's jobs are in the waiting room, delayed ones too."""
        return count_of_tenant(self._look(), checked_key(tenant, "tenant"))

    def waiting_cancel(
        self,
        message_ids: Sequence[str] = (),
        *,
        key: str | None = None,
        actor: str | None = None,
        tenant: str | None = None,
        queue: str | None = None,
        discard: bool = False,
        reason: str = "",
        confirm: Confirm[int] = None,
        progress: Progress = None,
    ) -> Tally:
        """Has workers skip the jobs, so that their results and groups settle. With `discard` they are deleted."""
        selection, directory = _selection(key, actor, tenant, queue), self._look()
        if bool(message_ids) == any(selection) or isinstance(message_ids, str):
            raise ConfigurationError("Choose the jobs by a list of ids, or by what they are, and not both ways.")
        finder = Finder(directory, selection)
        ids: Iterable[str] = _named_jobs(directory, message_ids) if message_ids else (job.id for job in finder.every())
        if not _is_confirmed(total := len(set(message_ids)) or finder.count(), confirm):
            return Tally()
        subject = described(jobs=" ".join(message_ids), key=key, actor=actor, tenant=tenant, queue=queue)
        with self._logged("waiting cancel" + " --discard" * discard, subject, reason, total, progress) as change:
            ids = change.counting(ids)
            ended, running = waiting.cancel(directory, ids, discard=discard, by=self._operator, reason=reason)
            change.result = f"{ended:,} {'discarded' if discard else 'cancelled'}"
        return Tally(ended, running)

    def waiting_move(
        self,
        *,
        to_actor: str | None = None,
        to_queue: str | None = None,
        key: str | None = None,
        actor: str | None = None,
        tenant: str | None = None,
        queue: str | None = None,
        reason: str = "",
        confirm: Confirm[int] = None,
    ) -> Tally:
        """Gives the jobs to another actor or queue. With only `to_actor`, they go to that actor's own queue."""
        selection, directory = _selection(key, actor, tenant, queue), self._look()
        if not (any(selection) and (optional_text(to_actor, "actor") or optional_text(to_queue, "queue"))):
            raise ConfigurationError("Choose the jobs to move, and give the actor or the queue that they go to.")
        to_queue = self._checked_target(directory, to_actor, to_queue)
        finder = Finder(directory, selection)
        if not _is_confirmed(total := finder.count(), confirm):
            return Tally()
        subject = described(key=key, actor=actor, tenant=tenant, queue=queue, to_actor=to_actor, to_queue=to_queue)
        with self._logged("waiting move", subject, reason, total) as change:
            counts = moving.move(directory, change.counting(job.id for job in _in_order(finder)), to_actor, to_queue)
            change.result = f"{counts['moved']:,} moved"
        return _tally(counts, "moved")

    def waiting_requeue(
        self,
        *,
        key: str | None = None,
        actor: str | None = None,
        tenant: str | None = None,
        queue: str | None = None,
        reason: str = "",
        confirm: Confirm[int] = None,
    ) -> Tally:
        """Sends the jobs back to the broker, the oldest first. With no choice, that is all of them."""
        directory = self._look()
        finder = Finder(directory, _selection(key, actor, tenant, queue))
        adapter = self._place.adapter(directory.settings)
        jobs = _in_order(finder)
        for name in () if self._place.is_broker_chosen else {directory.actor_and_queue(job.route)[0] for job in jobs}:
            if (outline := directory.outlines.get(name)) and outline.broker != adapter.kind:
                raise ConfigurationError(
                    f"The workers of {name!r} have a {outline.broker} broker, and not {adapter.describe()}. "
                    "Choose the jobs of one broker, or give the broker's URL (--broker-url)."
                )
        if not _is_confirmed(len(jobs), confirm):
            return Tally()
        subject = described(key=key, actor=actor, tenant=tenant, queue=queue, to=adapter.describe())
        with opened(adapter) as admin, self._logged("waiting requeue", subject, reason) as change:
            counts = moving.requeue(directory, (job.id for job in jobs), admin.send)
            change.result = f"{counts['requeued']:,} requeued"
        return _tally(counts, "requeued")

    def _checked_target(self, directory: Directory, actor: str | None, queue: str | None) -> str | None:
        """Gives the queue. A name that no worker has had would strand the jobs again, and under an unknown id."""
        if actor is not None and actor not in directory.actors():
            self._check_actor(directory, actor)
            raise NotFoundError(f"No worker has had an actor named {actor!r}. Start one first.")
        if queue is not None and queue not in directory.queues():
            raise NotFoundError(f"No worker has had a queue named {queue!r}. Start one first.")
        outline = directory.outlines.get(actor or "")
        return queue or (outline.queue if outline else None)


def _selection(key: str | None, actor: str | None, tenant: str | None, queue: str | None) -> Selection:
    return Selection(
        None if key is None else checked_key(key),
        optional_text(actor, "actor"),
        None if tenant is None else checked_key(tenant, "tenant"),
        optional_text(queue, "queue"),
    )


def _named_jobs(directory: Directory, message_ids: Sequence[str]) -> list[str]:
    found = {}
    for given in map(typed_id, message_ids):
        found[given] = ids_of(directory, given)
        if not found[given] and is_start_of_uuid(given) and (whole := completed(directory, given, [], is_live=True)):
            found[given] = ids_of(directory, whole)
    if missing := [given for given in found if not found[given]]:
        raise NotFoundError(f"Not waiting: {', '.join(map(repr, missing))}. Nothing was changed.")
    return [job for jobs in found.values() for job in jobs]


def _is_confirmed(count: int, confirm: Confirm[int]) -> bool:
    if count and confirm:
        confirm(count)
    return count > 0


def _in_order(finder: Finder) -> list[Found]:
    """So that no job passes an older one while the command runs."""
    return sorted({job.id: job for job in finder.every()}.values(), key=attrgetter("place"))


def _tally(counts: Counter[str], done: str) -> Tally:
    return Tally(counts[done], counts["running"], counts["unreadable"])
