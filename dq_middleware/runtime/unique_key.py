"""When a worker frees a job's `Deduplicate` key."""

from functools import partial
from typing import TYPE_CHECKING

from ..errors import StoreError
from .announcing import key_release

if TYPE_CHECKING:
    from .attempt import Attempt


class UniqueKey:
    #: Set by `until="start"`.
    is_freed_at_start = False
    is_freed = False

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt

    @property
    def was_freed_at_end(self) -> bool:
        """If the job comes back after all, it needs the key again."""
        return self.is_freed and not self.is_freed_at_start

    def release(self) -> list[str]:
        """The settlement that is still to be made."""
        return [] if self.is_freed else key_release(self._attempt.job.message)

    def free_at_start(self) -> None:
        """Not sooner, since the job may yet wait or fail. Not later, or a job sent during its run is dropped."""
        try:
            self._free(self.release())
        except StoreError:
            self._attempt.store_failed()
            self.free_soon()

    def free_soon(self) -> None:
        """Now, or once Redis is back."""
        if settlements := self.release():
            self._attempt.station.chores.do([partial(self._free, settlements)])

    def _free(self, settlements: list[str]) -> None:
        if settlements and not self.is_freed:
            self._attempt.station.waker.free(settlements)
            self.is_freed = True
