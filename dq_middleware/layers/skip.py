import inspect
from collections.abc import Callable
from dataclasses import dataclass

from ..job import Job
from ..values import takes
from .base import BuiltIn


@dataclass(frozen=True)
class Skip(BuiltIn):
    """Skips the job if `when` is true, or is a callable `job -> bool` that says so."""

    when: bool | Callable[[Job], object]

    def _check(self) -> None:
        if inspect.iscoroutinefunction(self.when):
            raise ValueError("when is async; make it a plain function")
        if not isinstance(self.when, bool) and not takes(self.when, 1):
            raise ValueError(f"when must be True, False or a callable `job -> bool`, not {self.when!r}")

    def _skips(self, job: Job) -> bool:
        return bool(self.when(job) if callable(self.when) else self.when)
