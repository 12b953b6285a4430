"""Finishes, in the background, the settling of a job that Redis or the broker was not there for."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence

from ..errors import StoreError
from ..failures import is_temporary
from .app import App

logger = logging.getLogger("dq_middleware")

_RETRY_SECONDS = 0.5

Step = Callable[[], object]


class Chores:
    def __init__(self, app: App) -> None:
        self._app = app
        self._unfinished: deque[Sequence[Step]] = deque()

    def do(self, steps: Sequence[Step]) -> bool:
        """Takes the steps in order. From one that meets an outage, the rest are left for later."""
        for index, step in enumerate(steps):
            try:
                step()
            except Exception as error:
                if not is_temporary(error):
                    logger.exception("A step in settling a job has failed for good. The job may be delivered again.")
                    continue
                # A failure of the store is on record already.
                if not isinstance(error, StoreError):
                    self._app.broker_failed(error)
                self.do_later(steps[index:])
                return False
        return True

    def do_later(self, steps: Sequence[Step]) -> None:
        self._unfinished.append(steps)

    def retry(self) -> None:
        """Stops at the first failure, which goes to the back so that it holds up no other."""
        while self._unfinished and self.do(self._unfinished.popleft()):
            pass

    def keep_retrying(self, stopping: threading.Event) -> None:
        while not stopping.wait(_RETRY_SECONDS):
            self.retry()
        self.retry()
