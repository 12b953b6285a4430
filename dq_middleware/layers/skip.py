from collections.abc import Callable
from dataclasses import dataclass

from ..core.built_in import BuiltIn
from ..core.job import Job
from ..core.values import check_function


@dataclass(frozen=True)
class Skip(BuiltIn):
    """Skips the job if `when` is true, or is a callable `job -> bool` that says so."""

    when: bool | Callable[[Job], object]

    def _check(self) -> None:
        if callable(self.when):
            check_function(self.when, "when", "job -> bool")
        elif not isinstance(self.when, bool):
            raise ValueError(f"when must be True, False or a callable `job -> bool`, not {self.when!r}")

    def _skips(self, job: Job) -> bool:
        return bool(self.when(job) if callable(self.when) else self.when)
