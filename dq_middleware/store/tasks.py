"""Long tasks that one worker at a time carries out, such as the repair. Another goes on if that worker dies."""

import time

from .connection import Connection

_LEASE_SECONDS = 10


class TaskLostError(Exception):
    """Another worker has taken over the task, or this one is stopping."""


class Task:
    def __init__(self, connection: Connection, name: str, worker: str) -> None:
        self._connection, self._name, self._worker = connection, name, worker
        self._taken_at = 0
        self._renew_at = 0.0

    def take(self) -> bool:
        self._taken_at = self._run(_LEASE_SECONDS)
        return self._taken_at > 0

    def keep(self) -> None:
        if self._renew_at <= time.monotonic() and not self._run(_LEASE_SECONDS):
            raise TaskLostError

    def finish(self, request: str = "", *, rest_seconds: float = 0) -> None:
        """Deletes the key `request`, unless it was set after the task was taken. Nobody takes it for `rest_seconds`."""
        self._run(rest_seconds, request)

    def _run(self, seconds: float, ends: str = "") -> int:
        self._renew_at = time.monotonic() + _LEASE_SECONDS / 4
        reply = self._connection.run(
            "worker/take_task", name=self._name, worker=self._worker, span=seconds, ends=ends, seen_at=self._taken_at
        )
        return int(reply or 0)
