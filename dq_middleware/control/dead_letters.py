"""Commands for dead letters. Listing reads the workers' index; retrying and deleting act on the broker itself."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, Unpack

from ..core.errors import ConfigurationError, StoreError
from ..core.failure_text import error_type
from ..records.changes import Tally
from ..records.ended_jobs import DeadLetterGroup, DeadLetters, EndedJob
from .arguments import page_of
from .base import Commands, Confirm
from .change import Progress
from .letter_choice import Filters, LetterChoice, has_filter
from .letter_work import LetterWork
from .location import opened


class DeadLetterCommands(Commands):
    def dead_list(
        self, *, limit: int = 30, offset: int = 0, group: bool | Literal["type"] = False, **filters: Unpack[Filters]
    ) -> DeadLetters:
        """Lists the dead letters that match all the given filters, newest first.

        The list comes from an index that workers keep in Redis. `unindexed` in the result says how many more dead
        letters the broker has. If the broker cannot be reached, the list is still returned, with a `warning`.

        Args:
            limit: The maximum number of dead letters, or of groups, to return.
            offset: The number of dead letters, or of groups, to skip, for paging.
            group: If True, the result has `groups` instead of `letters`. They count the dead letters by actor and exact
                error text, largest group first. With `"type"`, errors of the same type form one group.

        Keyword Args:
            message_ids (Sequence[str]): Only the dead letters with these ids. A unique prefix of an id is enough.
                An empty list matches nothing.
            actor (str): Only the dead letters of this actor.
            error (str): Text that the exception's type or message must contain. Case is ignored.
            error_type (str): The exact name of the exception's type.
            older_than (float | timedelta): Only jobs that failed at least this many seconds ago.
            newer_than (float | timedelta): Only jobs that failed at most this many seconds ago.

        Raises:
            NotFoundError: A prefix matches the ids of several dead letters.
        """
        choice = self._choose(filters)
        try:
            with opened(self._workers_broker(choice.directory)) as admin:
                on_broker, problem = choice.count_on_broker(admin), None
        except (ConfigurationError, StoreError) as error:
            on_broker, problem = None, f"The index may not have every letter, and the broker was not asked. {error}"
        letters = choice.indexed(on_broker)
        groups = page_of(_grouped(letters, by_type=group == "type") if group else [], limit, offset, extra=1)
        shown = page_of(letters, limit, offset, extra=1)
        unindexed = None if on_broker is None else choice.count_unindexed(on_broker)
        return DeadLetters(shown[:limit], groups[:limit], len(shown + groups) <= limit, unindexed, problem)

    def dead_retry(
        self,
        *,
        reason: str = "",
        confirm: Confirm[tuple[int, int]] = None,
        progress: Progress = None,
        **filters: Unpack[Filters],
    ) -> Tally:
        """Sends dead letters to their queues again. With no filter, it retries all of them.

        Each job keeps its id, gets fresh retries, and goes through its guards like a new job. It waits for a lock or
        slot that would skip or fail a new job, and it replaces no newer `Debounce` or `Latest` job. The jobs of an
        `InOrder` key return in the order in which they were sent.

        Args:
            reason: A note for the action log.
            confirm: Called before anything changes, with a pair of counts: the indexed dead letters that match, and the
                dead letters outside the index, which may match too. It can raise an exception to stop the change.
            progress: Called with the change's `Action` at the start, and then about twice per second.
            **filters: The same filters as for `dead_list`.

        Returns:
            How many dead letters were retried (`done`), and how many could not be decoded (`unreadable`).
        """
        return self._work_through(filters, reason, confirm, progress, is_replay=True)

    def dead_delete(
        self,
        *,
        everything: bool = False,
        reason: str = "",
        confirm: Confirm[tuple[int, int]] = None,
        progress: Progress = None,
        **filters: Unpack[Filters],
    ) -> Tally:
        """Deletes dead letters permanently. If one of them blocks an `InOrder` key, that key's next job can start.

        Args:
            everything: Must be True to delete all dead letters, when no filter is given.
            reason: A note for the action log.
            confirm: Called before anything changes, with a pair of counts: the indexed dead letters that match, and the
                dead letters outside the index, which may match too. It can raise an exception to stop the change.
            progress: Called with the change's `Action` at the start, and then about twice per second.
            **filters: The same filters as for `dead_list`.

        Returns:
            How many dead letters were deleted (`done`).

        Raises:
            ConfigurationError: Neither a filter nor `everything` was given.
        """
        if not (everything or has_filter(filters)):
            raise ConfigurationError("Choose the dead letters to delete, or say that it is all of them (--all).")
        return self._work_through(filters, reason, confirm, progress, is_replay=False)

    def _choose(self, filters: Filters) -> LetterChoice:
        directory = self._look()
        return LetterChoice(directory, self._queues(directory), filters)

    def _work_through(
        self, filters: Filters, reason: str, confirm: Confirm[tuple[int, int]], progress: Progress, *, is_replay: bool
    ) -> Tally:
        choice = self._choose(filters)
        adapter = self._workers_broker(choice.directory)
        # The count has its own connection, since RabbitMQ would close one that is idle while the operator decides.
        with opened(adapter) as admin:
            on_broker = choice.count_on_broker(admin)
        counts = sum(1 for _ in choice.indexed(on_broker)), choice.count_unindexed(on_broker)
        if not any(counts):
            return Tally()
        if confirm:
            confirm(counts)
        command = "dead retry" if is_replay else "dead delete"
        total = counts[0] if has_filter(filters) else sum(counts)
        with opened(adapter) as admin, self._logged(command, choice.subject, reason, total, progress) as change:
            work = LetterWork(choice, adapter, admin, change.advance)
            tally = work.retry() if is_replay else work.delete()
            change.result = f"{tally.done:,} {'retried' if is_replay else 'deleted'}"
        return tally


def _grouped(latest_first: Iterator[EndedJob], *, by_type: bool) -> list[DeadLetterGroup]:
    groups: dict[tuple[str, str], list[EndedJob]] = {}
    counts = Counter[tuple[str, str]]()
    for letter in latest_first:
        name = letter.actor, error_type(letter.error or "") if by_type else letter.error or ""
        groups.setdefault(name, [letter, letter])[1] = letter
        counts[name] += 1
    return [
        DeadLetterGroup(*name, count, newest.age, oldest.age, newest.message_id, newest.error or "")
        for name, count in counts.most_common()
        for newest, oldest in [groups[name]]
    ]
