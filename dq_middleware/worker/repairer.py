"""Runs the checker with its repairs when a script has met damaged data, or Redis has restarted."""

import math
import time

from ..core.logs import logger
from ..store.admin.verifying import verify
from ..store.operations import Store
from ..store.tasks import Task, TaskLostError
from .loop import Loop

# What a repair could not mend is not tried again sooner than this.
_REST_SECONDS = 3600


class Repairer:
    def __init__(self, store: Store) -> None:
        self.loop = Loop("repairer", self._repair_if_asked, store.note_failure)
        self._store = store
        self._is_asked = False

    def repair_soon(self) -> None:
        self._is_asked = True
        self.loop.notify()

    def _repair_if_asked(self) -> float:
        if not self._is_asked:
            return math.inf
        self._is_asked = False
        task = Task(self._store.connection, "repairer", self._store.worker)
        try:
            if task.take():
                self._repair(task)
        except TaskLostError:
            task.finish()
        return 0

    def _repair(self, task: Task) -> None:
        last_call_ended = time.monotonic()

        def make_way() -> None:
            nonlocal last_call_ended
            # Jobs keep at least half of Redis's time.
            if self.loop.stopping.wait(min(0.05, time.monotonic() - last_call_ended)):
                raise TaskLostError
            task.keep()
            last_call_ended = time.monotonic()

        result = verify(self._store.connection, repair=True, between_calls=make_way)
        task.finish("needs-repair", rest_seconds=_REST_SECONDS if result.left else 0)
        if result.left:
            logger.error("A repair has left %d problems in the data in Redis. Run `dqm verify`.", result.left)
        elif result.found:
            logger.warning("Repaired %d problems in Redis, such as %r", result.found, str(result.problems[0]))
