"""Commands that show the app's actors and queues, and what its workers are doing."""

from ..adapters import generic
from ..core.kinds import KINDS
from ..records.fleet import ActivityStep, ActorInfo, KeyTemplate, QueueStatus, WorkerStatus
from ..store.admin.activity import read_activity, read_workers
from ..store.admin.directory import window_of
from ..store.outlines import ActorOutline
from .base import Commands
from .location import opened


class FleetCommands(Commands):
    def actors(self) -> list[ActorInfo]:
        """Lists the actors that any worker has had in the last 90 days, with their layers and keys, sorted by name."""
        directory = self._look()
        return [_actor(name, outline) for name, outline in sorted(directory.outlines.items())]

    def workers(self) -> list[WorkerStatus]:
        """Lists the worker processes that have reported in the last minute, with the jobs that they are running.

        A process that has shut down is left out.
        """
        return read_workers(self._look())

    def queues(self) -> list[QueueStatus]:
        """Lists the queues, with the broker's count of ready messages and of dead letters for each queue.

        A third-party broker cannot be asked, so its counts are None.
        """
        directory = self._look()
        if not (names := self._queues(directory)):
            return []
        if {outline.broker for outline in directory.outlines.values()} == {generic.KIND}:
            return [QueueStatus(name, None, None) for name in names]
        with opened(self._workers_broker(directory)) as admin:
            return [QueueStatus(name, admin.count_ready(name), admin.count_dead_letters(name)) for name in names]

    def activity(self) -> list[ActivityStep]:
        """Returns what all workers did in the last five minutes, in steps of five seconds, oldest first."""
        return read_activity(self._location.connection)


def _actor(name: str, outline: ActorOutline) -> ActorInfo:
    keys = [
        KeyTemplate(KINDS[guard.variant[0]].name, guard.key, window_of(f"{guard.variant}:"))
        for guard in outline.guards
        if guard.key
    ]
    return ActorInfo(name, outline.queue, [*outline.layers], outline.is_dynamic, keys, [*outline.parameters])
