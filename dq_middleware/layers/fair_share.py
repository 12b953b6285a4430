from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal

from ..core.built_in import SchedulingLayer
from ..core.errors import InvalidJobError
from ..core.job import Job
from ..core.keys import Key, key_function
from ..core.placement import Placement, Placer
from ..core.values import check_function

_LIGHTEST, _HEAVIEST = 0.001, 1_000_000


@dataclass(frozen=True)
class FairShare(SchedulingLayer):
    """Tenants that compete for a guard, or for a queue's threads, get shares in proportion to `weight`.

    `by` is a key that names the job's tenant.
    """

    by: Key
    weight: float | Callable[[Job], float] = 1

    def _placer(self, parameters: Collection[str]) -> Placer:
        tenant_of, weight = key_function(self.by, parameters), self.weight
        if callable(weight):
            check_function(weight, "weight", "job -> number")
        else:
            _checked(weight)

        def place(job: Job, placement: Placement) -> None:
            placement.tenant = tenant_of(job)
            try:
                placement.weight = _checked(weight(job)) if callable(weight) else float(weight)
            except Exception as error:
                raise InvalidJobError(f"FairShare has no weight for this job of {job.name!r}: {error!r}") from error

        return place


def _checked(weight: object) -> float:
    is_number = isinstance(weight, int | float | Decimal) and not isinstance(weight, bool)
    if not (is_number and _LIGHTEST <= (number := float(weight)) <= _HEAVIEST):  # type: ignore[arg-type]
        raise ValueError(f"weight must be a number from {_LIGHTEST} to {_HEAVIEST:,}, not {weight!r}")
    return number
