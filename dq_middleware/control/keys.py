"""The state of limits, and the repairs that let jobs past one."""

from collections.abc import Iterator

from ..core.keys import readable_key
from ..core.kinds import DEBOUNCE, LOCK, SLOTS
from ..store.admin.controls import clear
from ..store.admin.directory import HOLD
from ..store.admin.survey import Survey
from ..store.admin.views import Holder, Limit, Status
from .arguments import checked_count, checked_key, described
from .base import Commands, Confirm

# For a rate limit that has no waiting job, and whose window no actor lists.
_PAGES_SEARCHED = 20


class KeyCommands(Commands):
    def status(self, key: str | None = None, *, everything: bool = False) -> Status:
        """Limits in use, waiting jobs and controls. In a large Redis they are a sample, unless `everything`."""
        survey = Survey(self._place.connection, is_exhaustive=everything)
        return survey.look(self._look(), None if key is None else checked_key(key))

    def limits(self, key: str) -> list[Limit]:
        """Those in use on one key, with their tenants' waits. Unlike `status(key)`, it never searches all of Redis."""
        stored, directory = checked_key(key), self._look()
        resources = directory.resources_of(stored, _PAGES_SEARCHED)
        found = directory.describe(resources, directory.leases_on(stored), with_waits=True).values()
        return sorted(found, key=lambda limit: (-limit.waiting, limit.kind, limit.window or 0))

    def watch(self, *, sample: int | None = None) -> "Watch":
        """Gives an endless iterator of the status, which searches on from where its last look stopped.

        In a large Redis, a `sample` makes each look quicker: it has that many limits, beside the busiest.
        """
        return Watch(self, None if sample is None else checked_count(sample, "sample", lowest=2))

    def unlock(self, key: str, *, reason: str = "", confirm: Confirm[list[Holder]] = None) -> list[Holder]:
        """Takes a lock, or all its slots, from the jobs that hold it, and gives them. They are not stopped."""
        directory = self._look()
        if not (leases := directory.leases_on(checked_key(key))):
            return []
        if confirm:
            confirm([lease.holder for lease in leases])
        with self._logged("unlock", described(key=key), reason) as change:
            # Only from the holders that were confirmed: the key may have passed on since.
            taken = clear(directory.connection, (lease.member for lease in leases))
            holders = [lease.holder for lease, was_held in zip(leases, taken, strict=True) if was_held]
            change.result = f"taken from {len(holders):,}"
        return holders

    def reset(self, key: str, *, reason: str = "", confirm: Confirm[list[Limit]] = None) -> list[Limit]:
        """Forgets a key's starts, failures, working limit, `RetryAfter` hold and `Deduplicate` owner."""
        stored, directory = checked_key(key), self._look()
        counters = (each for each in directory.resources_of(stored) if each[0] not in (LOCK, SLOTS, DEBOUNCE))
        found = directory.describe(counters, []).items()
        limits = {each: limit for each, limit in found if limit.used or limit.working_max or each[0] == HOLD}
        if not limits:
            return []
        if confirm:
            confirm(list(limits.values()))
        with self._logged("reset", described(key=readable_key(stored)), reason):
            clear(directory.connection, limits)
        return list(limits.values())


class Watch(Iterator[Status]):
    """Unlike a generator, it can go on after an error."""

    def __init__(self, commands: Commands, sample: int | None) -> None:
        self._look = commands._look
        self._survey = Survey(commands._place.connection, sample=sample)

    def __next__(self) -> Status:
        return self._survey.look(self._look())
