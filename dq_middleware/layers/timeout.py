import os
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

from ..core.built_in import BuiltIn, Duration
from ..core.values import check_choice, seconds_of

Isolation: TypeAlias = Literal["thread", "process", "none"]


@dataclass(frozen=True)
class Timeout(BuiltIn):
    """Fails the attempt with `JobTimeoutError` if the job runs for longer than `seconds`.

    The job is then retried as after any other failure. Time in the waiting room does not count. The job's locks stay
    held until its code has really ended, and its `except Exception` cannot swallow the interrupt.

    ```python
    @dramatiq.actor(middleware=[Timeout(30)])
    def fetch_page(url: str) -> None: ...
    ```

    Args:
        seconds: How long one attempt may run, in seconds or as a `timedelta`.
        isolation: Where the job runs, which decides what can be stopped.

            - `"thread"`, the default, runs the job on the worker's thread. Python code and coroutines are stopped at
              once. A blocked call such as `sleep` or `recv` is left to return, while a new thread takes its thread's
              place. Your own layers outside the timeout run on a second thread, so that they get the error on time.
            - `"process"` runs the job in a reusable child process, which is killed with all its descendants. That
              stops everything, even C code that holds the GIL, but no clean-up code runs. It needs Linux or macOS.
            - `"none"` runs the job and all its layers on the worker's thread, and never replaces it. Python code and
              coroutines are stopped, but a blocked call keeps the thread until it returns.

    Raises:
        JobTimeoutError: In the worker, when the time is up. It is a subclass of `TimeoutError`.
        ConfigurationError: When an actor lists the layer, if a value is invalid.
    """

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
