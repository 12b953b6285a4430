"""`acquire`, as the guards offer it. The package `quotas` carries it out."""

import math
from collections.abc import Callable, Collection, Mapping
from types import TracebackType
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from dramatiq import Broker, Message, get_broker

from .built_in import BoundGuard, Duration, Guard
from .costs import RateStart
from .errors import ConfigurationError, InvalidJobError, RetryAfter
from .events import Subject
from .job import Job, current_job
from .rules import Action, Rule
from .values import seconds_of

#: In place of an actor's name, for a permit that was taken outside a job.
CALLER = "(caller)"


class Acquisition(Protocol):
    """What `acquire` gives. It takes its permit when it is entered with `with` or `async with`."""

    #: Rises with each holder of a lock or slot, for your database to check. None on a rate limit.
    fence: int | None

    def report_cost(self, cost: float, key: str | None = None) -> None:
        """Replaces the estimate with the real cost, as `Job.report_cost` does."""

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None, /) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...


class RunningJob(NamedTuple):
    """What a job has at one moment. A child process gets a copy."""

    subject: Subject
    #: These three are as the waiting room has them.
    id: str
    route: str
    rank: str
    #: The latest on each of its rate limits.
    starts: list[RateStart]
    #: By resource, of the locks and slots that its layers hold.
    fences: dict[str, int]


class PermitSource(Protocol):
    def acquisition(self, guard: BoundGuard, rule: Rule, timeout: float) -> Acquisition: ...


class JobQuotas(PermitSource, Protocol):
    """The permits that one job acquires, and the costs that it reports."""

    def correct(self, starts: Collection[RateStart], cost: int) -> None: ...
    def hold_acquired_key(self, error: RetryAfter) -> bool: ...
    def close(self) -> None: ...
    def release_abandoned(self) -> None: ...


class Quotas(PermitSource, Protocol):
    """One process's."""

    def of_job(self, job: Callable[[], RunningJob]) -> JobQuotas: ...


class JobRunner(Protocol):
    """A worker's `Attempt`, or what stands for it in a child process."""

    @property
    def quotas(self) -> JobQuotas: ...

    def report_cost(self, cost: float, key: str | None) -> None: ...


class HasQuotas:
    """`JobMiddleware`, as a guard finds it."""

    #: Set by the test kit, whose broker need not be the global one.
    _broker_under_test: ClassVar[Broker | None] = None

    def _quotas(self, broker: Broker) -> Quotas:
        raise NotImplementedError


def quotas_of(broker: Broker) -> Quotas:
    for middleware in broker.middleware:
        if isinstance(middleware, HasQuotas):
            return middleware._quotas(broker)
    raise ConfigurationError(
        "acquire() needs JobMiddleware on Dramatiq's global broker: call dq_middleware.setup() first, "
        "or add the middleware to your broker and pass that to dramatiq.set_broker()."
    )


class Acquirable(Guard):
    """A guard that any code can take a permit from, and not only a job that lists it."""

    def acquire(
        self, arguments: Mapping[str, Any] | None = None, *, cost: float | None = None, timeout: Duration | None = None
    ) -> Acquisition:
        """Use it in `with` or `async with`. It waits for room, whatever `on_blocked` says.

        Args:
            arguments: The values for the key's template. Inside a job they are added to the job's own.
            cost: What this permit counts as on a rate limit, in place of the guard's `cost`.
            timeout: After this long it raises the guard's error. With 0 it tries once, and with None it waits on.
        """
        job = current_job()
        try:
            seconds = math.inf if timeout is None else seconds_of(timeout, "timeout", allow_zero=True)
            layer = self if cost is None else self._with_cost(cost)
            if job is None:
                layer._check_without_job()
            filled = _with_arguments(job, arguments)
            guard = layer._bind(filled.name, filled.arguments)
            rule = guard.rule_for(filled)[0]._replace(action=Action.WAIT, max_wait=0, is_looked_up=0)
        except (ValueError, InvalidJobError) as error:
            fix = "; pass its value in `arguments`" if "which is not a parameter" in str(error) else ""
            raise ConfigurationError(f"{type(self).__name__}.acquire: {error}{fix}.") from error.__cause__
        runner: JobRunner | None = job._runner if job else None
        source = runner.quotas if runner else quotas_of(HasQuotas._broker_under_test or get_broker())
        return source.acquisition(guard, rule, seconds)

    def _with_cost(self, cost: float) -> Self:
        raise ValueError("only a rate limit has a cost; leave it out")

    def _check_without_job(self) -> None:
        needs_a_job = {
            "it has no key, which means the actor's name; give it key=": self._key is None,
            "its key is a function of the job; use a template and `arguments`": callable(self._key),
            "its max is a function of the job; give it a number": callable(getattr(self, "max", None)),
            "its cost is a function of the job; pass cost= to acquire": callable(getattr(self, "cost", None)),
        }
        for reason, applies in needs_a_job.items():
            if applies:
                raise ValueError(f"no job is running, and {reason}")


_NO_MESSAGE: Message[Any] = Message(queue_name="", actor_name=CALLER, args=(), kwargs={}, options={})


def _with_arguments(job: Job | None, arguments: Mapping[str, Any] | None) -> Job:
    if not isinstance(arguments, Mapping | None) or not all(isinstance(name, str) for name in arguments or ()):
        raise ValueError(f"arguments must be a dict of values for the key's template, not {type(arguments).__name__}")
    if job is None:
        return Job(_NO_MESSAGE, lambda _: (dict(arguments or {}), None))
    return Job(job.message, lambda _: ({**job.arguments, **arguments}, job.instance)) if arguments else job
