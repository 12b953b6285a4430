"""What a running job has from one guard."""

import time
from dataclasses import dataclass
from typing import Protocol

from ..core.built_in import BoundGuard
from ..core.events import Subject
from ..core.rules import Rule
from ..store.replies import Grant, Taken


@dataclass(eq=False, slots=True)
class Permit:
    job: Subject
    guard: BoundGuard
    rule: Rule
    encoded: str
    taken: Taken
    grant: Grant
    #: Empty unless it is a lease.
    holder: str
    #: These two are by `time.monotonic()`.
    renewed_at: float
    started_at: float = 0.0
    is_lost: bool = False

    @property
    def seconds_left(self) -> float:
        """Until `release_after`."""
        return self.grant.asked_at + self.guard.layer._lifetime(self.rule) - time.monotonic()

    @property
    def allowed_delay(self) -> float:
        """How long after its grant a job may start unreported: half of the margin in rate.lua."""
        return max(0.005, self.rule.span / 2000e6) / 2


class Renewer(Protocol):
    """The worker's `LeaseRenewer`."""

    leases: set[Permit]

    def report_late_start(self, permit: Permit) -> None: ...
    def report_unheld_at_release(self, permit: Permit, ended_at: float) -> None: ...
