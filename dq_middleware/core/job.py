"""The job as layers and actors see it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

from dramatiq import Message

Next: TypeAlias = "Callable[[Job], Any]"
Layer: TypeAlias = "Middleware | Callable[[Job, Next], Any]"
Layers: TypeAlias = "Sequence[Layer] | Callable[[Job], Sequence[Layer]]"
Binder: TypeAlias = Callable[[Message[Any]], tuple[dict[str, Any], Any]]


class Middleware(Protocol):
    """A layer around a job. It calls `next(job)` to go on, or returns without it to skip the job."""

    def handle(self, job: "Job", next: Next) -> Any: ...


class Job:
    """One attempt at a message."""

    #: Rises with each holder of the job's lock or slot, for your database to check. None without one.
    fence: int | None = None

    _bound: tuple[dict[str, Any], Any] | None = None
    # Runs a built-in layer that a custom one calls by hand.
    _run_layer: "Callable[[Any, Next], Any] | None" = None
    # What runs the job, as `acquiring.JobRunner` describes it.
    _runner: Any = None

    def __init__(self, message: Message[Any], binder: Binder) -> None:
        self.message = message
        self._binder = binder

    @property
    def name(self) -> str:
        """The actor's name."""
        return self.message.actor_name

    @property
    def attempt(self) -> int:
        """1 at first, and one more with each retry. Waiting does not change it."""
        return int(self.message.options.get("retries", 0)) + 1

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by parameter name, with defaults applied."""
        return self._bind()[0]

    @property
    def instance(self) -> Any:
        """The `Dispatchable` that was sent, or None for a plain actor."""
        return self._bind()[1]

    def report_cost(self, cost: float, key: str | None = None) -> None:
        """Replaces the estimate that a rate limit has counted with the real cost. The last value wins.

        A lower cost frees quota at once, and a higher one is a debt that later jobs wait out.
        `key` is needed only if several of the job's limits have a `cost`.
        """
        if self._runner is None:
            raise RuntimeError("report_cost only works in a job that a worker is running")
        self._runner.report_cost(cost, key)

    def _bind(self) -> tuple[dict[str, Any], Any]:
        if self._bound is None:
            self._bound = self._binder(self.message)
        return self._bound

    def __repr__(self) -> str:
        return f"<Job {self.name!r} {self.message.message_id!r}, attempt {self.attempt}>"


running_job: ContextVar[Job | None] = ContextVar("dq_middleware.job", default=None)


def current_job() -> Job | None:
    """The job that is running, or None outside one."""
    return running_job.get()
