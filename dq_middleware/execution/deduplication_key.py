"""Frees a job's `Deduplicate` key, once."""

from collections.abc import Callable, Sequence
from functools import partial

from ..core.job import Job
from ..core.message_options import UNIQUE_KEY
from ..store.settlements import Settlement
from .announcing import key_release

#: Makes these calls in order: now, or once the outage that they meet is over. It never raises.
Write = Callable[[Sequence[Callable[[], object]]], object]


class DeduplicationKey:
    #: Set by `until="start"`.
    is_freed_at_start = False
    is_freed = False

    def __init__(self, job: Job, release: Callable[[Sequence[Settlement]], object], write: Write) -> None:
        self._job = job
        self._release = release
        self._write = write

    @property
    def was_freed_at_end(self) -> bool:
        """If the job comes back after all, it needs the key again."""
        return self.is_freed and not self.is_freed_at_start

    def settlements(self) -> list[Settlement]:
        """Empty if there is no key left to free."""
        message = self._job.message
        return key_release(message) if UNIQUE_KEY in message.options and not self.is_freed else []

    def free_now(self, settlements: list[Settlement]) -> None:
        if settlements and not self.is_freed:
            self._release(settlements)
            self.is_freed = True

    def free_soon(self) -> None:
        """Now, or once Redis is back."""
        if settlements := self.settlements():
            self._write([partial(self.free_now, settlements)])
