from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..core.built_in import BlockingGuard, Duration
from ..core.errors import ThrottledError
from ..core.keys import Key
from ..core.kinds import THROTTLE
from ..core.logs import logger
from ..core.rules import OnBlocked, Rule, microseconds
from ..core.values import check_function, count_of, seconds_of


@dataclass(frozen=True)
class ThrottlesExceptions(BlockingGuard):
    """After `max_attempts` exceptions, refuses jobs until `decay_minutes` pass with no new one.

    With `on_blocked="wait"` it is a circuit breaker: after the decay, one job probes for the rest.
    `when` picks the exceptions that count, by type or with a predicate.
    """

    max_attempts: int = 10
    decay_minutes: Duration = 10
    key: Key = None
    _: KW_ONLY
    when: type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], bool] | None = None
    on_blocked: OnBlocked = "fail"

    _error = ThrottledError

    def _rule(self) -> Rule:
        if isinstance(self.when, type | tuple):
            types = self.when if isinstance(self.when, tuple) else (self.when,)
            is_valid = bool(types) and all(isinstance(t, type) and issubclass(t, BaseException) for t in types)
        elif is_valid := callable(self.when):
            check_function(self.when, "when", "exception -> bool")
        if self.when is not None and not is_valid:
            raise ValueError(f"when must be an exception type, a tuple of them or a predicate, not {self.when!r}")
        return self._blocking_rule(
            THROTTLE,
            max=count_of(self.max_attempts, "max_attempts"),
            span=microseconds(seconds_of(self.decay_minutes, "decay_minutes", unit=60)),
        )

    def _counts(self, error: BaseException) -> bool:
        if self.when is None:
            return True
        if isinstance(self.when, type | tuple):
            return isinstance(error, self.when)
        try:
            return bool(self.when(error))
        except Exception:
            # The job's own error is the one to raise, and counting it errs on the service's side.
            logger.exception("The `when` of ThrottlesExceptions raised, so the job's exception counts.")
            return True
