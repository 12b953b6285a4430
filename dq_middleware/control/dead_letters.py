"""Dead letters. They are listed from the workers' index, and replayed or deleted on the broker itself."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, Unpack

from ..core.errors import ConfigurationError, StoreError
from ..core.failure_text import error_type
from ..store.admin.views import DeadLetterGroup, DeadLetters, EndedJob, Tally
from .arguments import described, page_of
from .base import Commands, Confirm
from .change import Progress
from .letter_choice import Filters, LetterChoice
from .place import opened


class DeadLetterCommands(Commands):
    def dead_list(
        self, *, limit: int = 30, offset: int = 0, group: bool | Literal["type"] = False, **filters: Unpack[Filters]
    ) -> DeadLetters:
        """The latest first. With `group`, it counts them by actor and error instead, the commonest first.

        With `group="type"`, errors of one type are one group, whatever their text.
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
        """Sends them again, with fresh retries and through their guards. With no filter, that is all of them.

        `confirm` gets how many indexed letters fit, and how many others there are that may.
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
        """Deletes them, and lets any `InOrder` key that one holds up go on. It needs a filter, or `everything`."""
        if not (everything or any(filters.values())):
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
        # On a connection of its own, which RabbitMQ would close while an operator thinks.
        with opened(adapter) as admin:
            on_broker = choice.count_on_broker(admin)
        counts = sum(1 for _ in choice.indexed(on_broker)), choice.count_unindexed(on_broker)
        if not any(counts):
            return Tally()
        if confirm:
            confirm(counts)
        command, subject = (
            "dead retry" if is_replay else "dead delete",
            described(**{**filters, "message_ids": " ".join(filters.get("message_ids", ()))}),
        )
        total = counts[0] if any(filters.values()) else sum(counts)
        with opened(adapter) as admin, self._logged(command, subject or "all", reason, total, progress) as change:
            tallies = [choice.work_through(admin, each, change.advance, is_replay=is_replay) for each in choice.queues]
            tally = Tally(sum(each.done for each in tallies), unreadable=sum(each.unreadable for each in tallies))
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
