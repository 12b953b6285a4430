"""Records whether a job's calls to Redis meet an outage."""

import threading
from dataclasses import dataclass

from ..core.errors import MigrationPendingError, StoreError
from ..core.outage import Outage


@dataclass(slots=True)
class TrackedCall:
    """It is a class, since `contextmanager` would cost microseconds per job."""

    outage: Outage
    #: After a failure, only the thread that gets this lock may try.
    probe: "threading.Lock | None"

    def __enter__(self) -> None:
        if self.probe and not self.probe.acquire(blocking=False):
            raise StoreError(self.outage.cause)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, MigrationPendingError):
            self.outage.succeeded()
        elif isinstance(error, StoreError):
            self.outage.failed(str(error), error)
        if self.probe:
            self.probe.release()
