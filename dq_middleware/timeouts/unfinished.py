"""The parts of a job that go on after it has left its worker thread. Its locks are kept until they have ended."""

from collections.abc import Callable
from functools import partial

from .threads import ThreadTask, TimeoutThreadPool


class UnfinishedWork:
    def __init__(self, threads: TimeoutThreadPool) -> None:
        self._threads = threads
        self._tasks: list[ThreadTask] = []

    def add(self, task: ThreadTask) -> None:
        self._tasks.append(task)
        self._threads.left_behind.add(task)
        task.when_done(partial(self._threads.left_behind.discard, task))

    def is_running(self) -> bool:
        """On a thread other than this."""
        return bool(self._tasks) and self._running_elsewhere() is not None

    def when_ended(self, callback: Callable[[], object]) -> None:
        task = self._running_elsewhere()
        if task is None:
            callback()
        else:
            task.when_done(partial(self.when_ended, callback))

    def _running_elsewhere(self) -> ThreadTask | None:
        return next((task for task in self._tasks if not task.is_done and not task.is_this_thread()), None)
