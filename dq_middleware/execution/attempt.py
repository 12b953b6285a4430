"""Walks one job through its layers, from the outermost to its function and back."""

import inspect
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias, cast

from dramatiq import Message
from dramatiq.asyncio import get_event_loop_thread

from ..core.acquiring import JobQuotas, Quotas
from ..core.built_in import BoundGuard
from ..core.costs import reported_cost, starts_on, starts_to_correct, unknown_key
from ..core.errors import ConfigurationError, JobWaits, RetryAfter, Snooze
from ..core.events import Events, Refused, WaitEnded
from ..core.job import Job, Next
from ..core.outcome import Failed, PutBack, Skipped, Waiting
from ..core.pipeline import NOT_IN_A_CHILD, AsyncStep, Step, name_of_layer
from ..layers.skip import Skip
from ..layers.timeout import Timeout
from ..timeouts.async_work import AsyncWork, current_work, watch
from ..timeouts.coroutines import is_inside_async_layer
from ..timeouts.interrupts import Cancelled, Expired, JobScope, current_scope, shielded
from ..timeouts.threads import TimeoutThreadPool, UnfinishedWork
from .actor_spec import ActorSpec
from .async_layers import call_async_layer
from .delivery import Delivery
from .guard_session import GuardSession
from .provider_refusals import Snoozed
from .timeout_session import TimeoutSession
from .waits import ended_wait


class Call(NamedTuple):
    """The actor's function inside other middleware's wrappers, and the arguments that Dramatiq called it with."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


EarlyEnd: TypeAlias = Skipped | Failed | Snoozed | PutBack | Waiting

# A layer can swallow an exception and go on, so a job may end early twice. The end that is later in this list wins.
_PRECEDENCE = (type(None), Skipped, Failed, Snoozed, PutBack, Waiting)


@dataclass(eq=False, repr=False)
class Attempt:
    """The state of one job's run through its layers.

    Only its own methods change that state. Its guard and timeout sessions are created when they are first needed.
    """

    _new_guards: Callable[[ActorSpec, Delivery, UnfinishedWork], GuardSession]
    _new_timeouts: Callable[[ActorSpec, Delivery, UnfinishedWork], TimeoutSession]
    _process_quotas: Callable[[], Quotas]
    _threads: TimeoutThreadPool
    _events: Events
    actor: ActorSpec
    delivery: Delivery
    _call: Call

    early_end: EarlyEnd | None = None
    is_in_function = False
    #: Whether the job has raised `RetryAfter`.
    was_refused = False
    #: Whether the worker's shutdown has interrupted the job.
    was_shut_down = False
    _began = _ended = 0.0
    _is_closed = _has_reported_wait = False
    _arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    _guards: GuardSession | None = None
    _timeouts: TimeoutSession | None = None
    _quotas: JobQuotas | None = None

    def __post_init__(self) -> None:
        self.job = self.delivery.job
        self.scope = JobScope()
        self._unfinished = UnfinishedWork(self._threads)
        if not _are_the_messages_own(self._call.args, self._call.kwargs, self.job.message):
            # The actor's class, or a hook, has changed the arguments on the way here.
            self._arguments = self._call.args, self._call.kwargs

    @property
    def guards(self) -> GuardSession:
        if self._guards is None:
            self._guards = self._new_guards(self.actor, self.delivery, self._unfinished)
        return self._guards

    @property
    def timeouts(self) -> TimeoutSession:
        if self._timeouts is None:
            self._timeouts = self._new_timeouts(self.actor, self.delivery, self._unfinished)
        return self._timeouts

    @property
    def quotas(self) -> JobQuotas:
        if self._quotas is None:
            quotas = self._process_quotas().of_job(self.guards.running_job)
            # Another of the job's threads may have been quicker.
            self._quotas = self._quotas or quotas
        return self._quotas

    @property
    def run_seconds(self) -> float | None:
        """How long the function has run, or None if it has not started. After a timeout, it may still be running."""
        return (self._ended or time.perf_counter()) - self._began if self._began else None

    def report_wait(self, guards: Sequence[BoundGuard]) -> None:
        """Tells listeners, once, how long a job from the waiting room has waited."""
        seconds = self.delivery.waited_seconds
        if seconds is not None and not self._has_reported_wait and self._events.has_listeners(WaitEnded):
            self._has_reported_wait = True
            self._events.emit(ended_wait(self.delivery, seconds, guards))

    def run_steps(self, steps: Sequence[Step], index: int = 0) -> Any:
        """Runs the steps from `index` on.

        Returns the job's result, or None if the job is skipped. Raises `JobWaits` if the job must wait.
        """
        if index == len(steps):
            return self.noticing_snooze(self.call_function)
        step, inner = steps[index], partial(self.run_steps, steps, index + 1)
        if self.actor.target.is_async and isinstance(step, Timeout):
            return self.timeouts.around(step, inner, only_awaits=self._only_awaits(steps[index + 1 :]))
        return self.run_step(step, inner, is_outermost=index == 0)

    def run_step(self, step: Step, inner: Callable[[], Any], *, is_outermost: bool = False) -> Any:
        if isinstance(step, list):
            return self._through_guards(step, inner, is_outermost)
        if isinstance(step, Timeout):
            return self.timeouts.around(step, inner)
        if isinstance(step, Skip):
            return self._skip(step) if step._skips(self.job) else inner()
        if isinstance(step, AsyncStep):
            layer = partial(self._following_async_work, call_async_layer, step)
            return self.noticing_snooze(partial(self._through_custom, layer, step.function, inner))
        return self.noticing_snooze(partial(self._through_custom, cast(Any, step), cast(Any, step), inner))

    def enter_guards(self, guards: list[BoundGuard]) -> bool:
        """Enters a group of guards. Returns False if the job is skipped."""
        with shielded():
            if end := self.guards.enter(guards, self.is_in_function):
                self._stop(end)
        return end is None

    def before_start(self) -> None:
        delivery = self.delivery
        may_have_guards = self._guards or delivery.is_in_line or delivery.reservation.is_left
        if may_have_guards and (put_back := self.guards.before_start(self.is_in_function)):
            self._stop(put_back)

    def call_function(self) -> Any:
        timeouts = self._timeouts
        self.before_start()
        self._began, self._ended, self.is_in_function = time.perf_counter(), 0.0, True
        try:
            if timeouts is not None and timeouts.child_seconds is not None:
                if is_inside_async_layer():
                    raise ConfigurationError(f"Actor {self.actor.name!r}: a layer cannot be async {NOT_IN_A_CHILD}.")
                running = self.guards.running_job()
                return timeouts.call_in_child(timeouts.child_seconds, self._arguments, running, self.report_cost)
            args, kwargs = self._arguments or (self.job.message.args, self.job.message.kwargs)
            # Another middleware's wrapper may have a coroutine function inside it.
            may_be_async = self.actor.target.is_async or self._call.function is not self.actor.innermost
            if may_be_async and get_event_loop_thread():
                return self._following_async_work(partial(self._call.function, *args, **kwargs))
            return self._call.function(*args, **kwargs)
        finally:
            self._ended, self.is_in_function = time.perf_counter(), False

    def noticing_snooze(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except Snooze as snooze:
            self.leave_to_snooze(snooze)

    def leave_to_snooze(self, snooze: Snooze) -> NoReturn:
        """Records a snooze, and unwinds the layers with `JobWaits`. Call it while `snooze` is being handled."""
        if self._is_closed:
            raise
        # Hold the keys before the layers unwind, because releasing a lock starts the next job.
        if isinstance(snooze, RetryAfter):
            self._record(self._hold_rate_keys(snooze))
        else:
            self._record(Snoozed(type(snooze).__name__, snooze.seconds, "snooze"))
        raise JobWaits from None

    def report_cost(self, cost: float, key: str | None) -> None:
        scaled = reported_cost(cost)
        starts = starts_to_correct(key, self.guards.running_job().starts, f"job {self.job.name!r}")
        self.guards.keep_starts()
        self.quotas.correct(starts, scaled)

    def note_async_work(self, *, has_failed: bool) -> None:
        """Keeps the job's locks until the tasks and executor calls that outlast its coroutine have ended."""
        work, scope = current_work.get(), current_scope.get()
        if not (self._guards or self._timeouts) or work is None or not work.is_running(has_failed=has_failed):
            return
        task = self._threads.start(partial(work.wait, has_failed=has_failed))
        self._unfinished.add(task)
        if scope is not None and (scope.has_expired or self.scope.has_expired):
            self.timeouts.report_if_stuck(task, work.stack, self.scope.has_expired)

    def close(self, *, has_succeeded: bool, was_interrupted: bool) -> None:
        if self._quotas is not None:
            if has_succeeded:
                self._quotas.note_success()
            self._quotas.close()
            if was_interrupted:
                self._unfinished.when_ended(self._quotas.release_abandoned)
        if self._guards is not None:
            self._guards.close()
        if self._timeouts is not None:
            self._timeouts.close()
        self._is_closed = True

    @property
    def _will_be_back(self) -> bool:
        return self.early_end is not None and not isinstance(self.early_end, Skipped)

    def _only_awaits(self, steps: Sequence[Step]) -> bool:
        """Tells whether these steps and the job's function run none of the user's code on a thread."""
        is_unwrapped = self._call.function is self.actor.innermost and self.timeouts.child_seconds is None
        return is_unwrapped and all(
            isinstance(step, list | AsyncStep) or (isinstance(step, Timeout) and step.isolation != "process")
            for step in steps
        )

    def _hold_rate_keys(self, error: RetryAfter) -> Snoozed | Failed:
        starts = self.guards.running_job().starts
        named = starts if error._key is None else starts_on(error._key, starts)
        is_acquired = self._quotas.hold_acquired_key(error) if self._quotas else error._has_held_key
        is_unknown = error._key is not None and not (named or is_acquired)
        # Even if the key is unknown, the provider has refused the job, so all the job's rate limit keys are held.
        self.was_refused = True
        end = self.guards.note_retry_after([*(starts if is_unknown else named), *error._permit_starts], error)
        if is_unknown:
            raise unknown_key("RetryAfter", error._key, starts, f"job {self.job.name!r}") from error
        return end

    def _record(self, end: EarlyEnd) -> None:
        if _PRECEDENCE.index(type(end)) >= _PRECEDENCE.index(type(self.early_end)):
            self.early_end = end

    def _stop(self, end: Skipped | PutBack | Waiting) -> None:
        """Ends the job early. The layers outside a skipped job continue as if it had returned None."""
        self._record(end)
        if not isinstance(end, Skipped):
            raise JobWaits

    def _skip(self, layer: Skip) -> None:
        if self._guards is not None:
            self._guards.note_refusal()
        self.delivery.ended_by = type(layer).__name__, ""
        self._events.emit(Refused(self.delivery.subject, type(layer).__name__, "skip", ""))
        self._stop(Skipped())

    def _through_guards(self, guards: list[BoundGuard], inner: Callable[[], Any], is_outermost: bool) -> Any:
        session = self.guards
        checkpoint = session.checkpoint()
        try:
            result = inner() if self.enter_guards(guards) else None
        except BaseException as error:
            # An error that a cancel has caused does not count as a failure of the job.
            session.leave(checkpoint, Cancelled() if self.scope.has_expired else error)
            raise
        session.leave(checkpoint, None, is_last=is_outermost and not self._will_be_back)
        return result

    def _through_custom(
        self, call: Callable[[Job, Next], Any], layer: Callable[..., Any], inner: Callable[[], Any]
    ) -> Any:
        results: list[Any] = []

        def go_on(job: Job) -> Any:
            # A layer that has swallowed `JobWaits` or `Expired` must not run the job by calling `next` again.
            if self._will_be_back:
                raise JobWaits
            if (scope := current_scope.get()) and scope.has_expired:
                raise Expired
            self.early_end = None
            results.append(None)
            results[-1] = inner()
            return results[-1]

        own = call(self.job, go_on)
        if inspect.iscoroutine(own) and not results:
            own.close()
            raise ConfigurationError(
                f"Actor {self.actor.name!r}: a layer has returned a coroutine, which nothing would run. Write the "
                "layer with `async def` and await the coroutine, or give `handle` the layer's own `next`."
            )
        if not results:
            self.delivery.ended_by = self.delivery.ended_by if self.early_end else (name_of_layer(layer), "")
            return self._stop(Skipped())
        return results[-1] if own is None else own

    def _following_async_work(self, call: Callable[..., Any], *args: Any) -> Any:
        if loop_thread := get_event_loop_thread():
            watch(loop_thread.loop)
        token, has_failed = current_work.set(AsyncWork()), True
        try:
            result, has_failed = call(*args), False
            return result
        except (Snooze, JobWaits):
            has_failed = False
            raise
        finally:
            with shielded():
                self.note_async_work(has_failed=has_failed)
                current_work.reset(token)


def _are_the_messages_own(args: tuple[Any, ...], kwargs: dict[str, Any], message: Message[Any]) -> bool:
    if len(args) != len(message.args) or not all(map(operator.is_, args, message.args)):
        return False
    return [*kwargs] == [*message.kwargs] and all(map(operator.is_, kwargs.values(), message.kwargs.values()))
