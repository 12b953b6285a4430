import os
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

from ..core.built_in import BuiltIn, Duration
from ..core.values import check_choice, seconds_of

Isolation: TypeAlias = Literal["thread", "process", "none"]


@dataclass(frozen=True)
class Timeout(BuiltIn):
    """Fails the attempt with `JobTimeoutError` after `seconds`. `isolation` is where the job runs."""

    seconds: Duration
    _: KW_ONLY
    isolation: Isolation = "thread"

    _lets_guards_out = True

    @cached_property
    def _seconds(self) -> float:
        return seconds_of(self.seconds, "seconds")

    def _check(self) -> None:
        seconds_of(self.seconds, "seconds")
        check_choice(self.isolation, "isolation", get_args(Isolation))
        if self.isolation == "process" and os.name != "posix":
            raise ValueError('isolation="process" needs Linux or macOS; use "thread"')
