"""What the app is made of, and what its workers are doing."""

from ..core.kinds import KINDS
from ..store.admin.activity import read_activity, read_workers
from ..store.admin.directory import window_of
from ..store.admin.views import ActivityStep, ActorInfo, KeyTemplate, QueueStatus, WorkerStatus
from ..store.outlines import ActorOutline
from .base import Commands
from .place import opened


class FleetCommands(Commands):
    def actors(self) -> list[ActorInfo]:
        """Those that a worker has had in the last 90 days, by name."""
        directory = self._look()
        return [_actor(name, directory.outlines.get(name)) for name in sorted(directory.actors())]

    def workers(self) -> list[WorkerStatus]:
        """The processes that have reported in the last minute, and have not shut down. The first release's do not."""
        return read_workers(self._look())

    def queues(self) -> list[QueueStatus]:
        """Asks the broker how many ready messages and dead letters each queue has."""
        directory = self._look()
        if not (names := self._queues(directory)):
            return []
        with opened(self._workers_broker(directory)) as admin:
            return [QueueStatus(name, admin.count_ready(name), admin.count_dead_letters(name)) for name in names]

    def activity(self) -> list[ActivityStep]:
        """The last five minutes, the oldest step first."""
        return read_activity(self._place.connection)


def _actor(name: str, outline: ActorOutline | None) -> ActorInfo:
    if outline is None:
        return ActorInfo(name, None, [], False, [], [])
    keys = [
        KeyTemplate(KINDS[guard.variant[0]].name, guard.key, window_of(f"{guard.variant}:"))
        for guard in outline.guards
        if guard.key
    ]
    return ActorInfo(name, outline.queue, [*outline.layers], outline.is_dynamic, keys, [*outline.parameters])
