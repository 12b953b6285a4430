"""One message's way through its actor's layers."""

import inspect
import logging
import operator
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from dramatiq import Message, MessageProxy
from dramatiq.asyncio import get_event_loop_thread
from dramatiq.middleware import SkipMessage

from ..errors import ConfigurationError, RetryAfter, Snooze, StoreError
from ..events import AttemptEnded, Outcome, Refused, Subject
from ..job import Job, Next, running_job
from ..layers.base import BuiltIn
from ..layers.skip import Skip
from ..layers.timeout import Timeout
from ..pipeline import Step
from .admission import sent_at
from .announcing import announcing
from .async_work import AsyncWork, current_work, watch
from .by_hand import ByHand
from .follow_ups import FollowUps
from .gate import Gate
from .internals import leave_quietly, plain_message
from .interrupts import Expired, current_scope, shielded
from .leaving import Waiting
from .plan import Plan
from .timeouts import Timeouts
from .unfinished import UnfinishedWork
from .unique_key import UniqueKey
from .waker import WokenMessage

if TYPE_CHECKING:
    from .station import Station

logger = logging.getLogger("dq_middleware")

_PUT_BACK_SECONDS = 1.0


class Attempt:
    # Defaults stand on the class, to keep this cheap for an actor without layers.
    has_begun = is_over = is_skipped = is_in_function = False
    #: Set when the waiting room has the job.
    is_in_room = is_second_delivery = False
    #: Set when the job must come back later and the waiting room cannot take it.
    put_back_seconds: float | None = None
    #: Set when an outage or `max_stuck` keeps the job from starting.
    is_held_up = False
    snooze_seconds = 0.0
    starts = refusals = 0
    # The class name of the `Snooze` that was raised.
    _snooze = ""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    _by_hand: ByHand | None = None
    _began = _ended = 0.0
    _gate: Gate | None = None
    _timeouts: Timeouts | None = None

    def __init__(self, station: "Station", plan: Plan, proxy: MessageProxy) -> None:
        self.station = station
        self.plan = plan
        self.proxy = proxy
        self.job = Job(message := plain_message(proxy), plan.bind)
        self.subject = Subject(plan.name, message.queue_name, message.message_id)
        self.follow_ups = FollowUps()
        self.unique_key = UniqueKey(self)
        self.unfinished = UnfinishedWork(station.companions)

    @property
    def gate(self) -> Gate:
        if self._gate is None:
            self._gate = Gate(self)
        return self._gate

    @property
    def timeouts(self) -> Timeouts:
        if self._timeouts is None:
            self._timeouts = Timeouts(self)
        return self._timeouts

    @property
    def is_waiting(self) -> bool:
        return self.is_in_room or self.put_back_seconds is not None

    @property
    def is_leaving(self) -> bool:
        return self.is_waiting or bool(self._snooze)

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Stands in for the actor's function. Raises `SkipMessage` if the job waits or is skipped."""
        self.has_begun, self._function = True, function
        if not _are_the_messages_own(args, kwargs, self.job.message):
            # The actor's class, or a hook, has changed them on the way here.
            self._arguments = args, kwargs
        token = running_job.set(self.job)
        outcome: Outcome = "failed"
        try:
            result = self._run_until_it_leaves()
            if not (self.is_skipped or self.is_waiting):
                outcome = "completed"
                return result
            outcome = "waiting" if self.is_waiting else "skipped"
            leave_quietly(self.proxy, is_waiting=self.is_waiting)
            raise SkipMessage(outcome)
        finally:
            running_job.reset(token)
            self._end(outcome)

    def _run_until_it_leaves(self) -> Any:
        result = None
        try:
            result = self.noticing_snooze(self._run_pipeline)
        except Waiting:
            pass
        except BaseException:
            # The job will come back, and to fail it as well would run it twice.
            if not self.is_waiting:
                raise
            logger.exception("A layer of %r raised while its job was leaving to wait.", self.plan.name)
        if self._snooze and not self.is_waiting:
            self.refused(self._snooze, "wait", "")
            self._sleep(self.snooze_seconds)
        return result

    def _run_pipeline(self) -> Any:
        if isinstance(self.proxy, WokenMessage):
            if self.proxy.claim.is_cancelled:
                return self.skip()
            self._gate = Gate(self)
            if self.proxy.claim.snooze_seconds:
                # It was woken for its `max_age`, and is not too old after all.
                self._sleep(self.proxy.claim.snooze_seconds)
                return None
        self.job._run_layer = self._run_by_hand
        if not self.plan.has_layers:
            return self._call()

        self.job._bind()
        pipeline = self.plan.pipeline_for(self.job)
        if self.plan.sender_guards:
            self._announce()
        for timeout in pipeline.timeouts:
            if timeout.isolation == "process":
                # Before the guards, so that a cold start comes between no grant and its job.
                self.timeouts.warm_child()
            elif len(self.station.companions.stuck) >= self.station.app.settings.max_stuck:
                self.refused("Timeout", "wait", "")
                self.is_held_up = True
                self._sleep(_PUT_BACK_SECONDS)
                return None
        return self._run_from(pipeline.steps, 0)

    def _announce(self) -> None:
        """Does the sender's part for a message whose sender could not."""
        message = self.job.message
        received = sent_at(message), getattr(self.proxy, "dq_received", 0)
        try:
            with announcing(self.station.app, self.plan, message, received=received) as is_marked:
                if is_marked:
                    self.gate.admission.room_has_message = False
        except StoreError:
            self.store_failed()

    def _run_from(self, steps: Sequence[Step], index: int) -> Any:
        if index == len(steps):
            return self.noticing_snooze(self._call)
        return self.take(steps[index], partial(self._run_from, steps, index + 1), is_outermost=index == 0)

    def take(self, step: Step, inner: Callable[[], Any], *, is_outermost: bool = False) -> Any:
        if isinstance(step, list):
            return self.gate.around(step, inner, is_outermost=is_outermost)
        if isinstance(step, Timeout):
            return self.timeouts.around(step, inner)
        if not isinstance(step, Skip):
            return self.noticing_snooze(partial(self._through_custom, step, inner))
        if not step._skips(self.job):
            return inner()
        self.refused(type(step).__name__, "skip", "")
        return self.skip()

    def _through_custom(self, layer: Callable[[Job, Next], Any], inner: Callable[[], Any]) -> Any:
        results: list[Any] = []

        def go_on(job: Job) -> Any:
            # A layer that has swallowed one of these does not get to run the job after all.
            if self.is_leaving:
                raise Waiting
            if (scope := current_scope.get()) and scope.has_expired:
                raise Expired
            self.is_skipped = False
            results.append(None)
            results[-1] = inner()
            return results[-1]

        own = layer(self.job, go_on)
        if inspect.iscoroutine(own) and not results:
            own.close()
            raise ConfigurationError(
                f"Actor {self.plan.name!r}: a layer has returned a coroutine, which nothing would run. A layer cannot "
                "be async: give `handle` the layer's own `next`, or await it inside the async actor."
            )
        if not results:
            return self.skip()
        return results[-1] if own is None else own

    def _run_by_hand(self, layer: BuiltIn, next: Next) -> Any:
        if self._by_hand is None:
            self._by_hand = ByHand(self)
        return self._by_hand.run(layer, next)

    def note_start(self) -> None:
        if self._gate is not None:
            self._gate.before_start()
        self.starts += 1

    def _call(self) -> Any:
        timeouts = self._timeouts
        self.note_start()
        self._began, self._ended, self.is_in_function = time.perf_counter(), 0.0, True
        try:
            if timeouts is not None and timeouts.child_seconds is not None:
                return timeouts.call_in_child(timeouts.child_seconds, self._arguments)
            args, kwargs = self._arguments or (self.job.message.args, self.job.message.kwargs)
            # Another middleware's wrapper may have a coroutine function inside it.
            may_be_async = self.plan.target.is_async or self._function is not self.plan.innermost
            if may_be_async and (loop_thread := get_event_loop_thread()):
                watch(loop_thread.loop)
                return self._following_async_work(partial(self._function, *args, **kwargs))
            return self._function(*args, **kwargs)
        finally:
            self._ended, self.is_in_function = time.perf_counter(), False

    def _following_async_work(self, call: Callable[[], Any]) -> Any:
        token, has_failed = current_work.set(AsyncWork()), True
        try:
            result, has_failed = call(), False
            return result
        except (Snooze, Waiting):
            has_failed = False
            raise
        finally:
            with shielded():
                self.note_async_work(has_failed=has_failed)
                current_work.reset(token)

    def note_async_work(self, *, has_failed: bool) -> None:
        """The job's locks are kept until the tasks and executor calls that outlast its coroutine have ended."""
        work, scope = current_work.get(), current_scope.get()
        if not (self._gate or self._timeouts) or work is None or not work.is_running(has_failed=has_failed):
            return
        task = self.station.companions.start(partial(work.wait, has_failed=has_failed))
        self.unfinished.add(task)
        if scope is not None and scope.has_expired:
            self.timeouts.report_if_stuck(task, work.stack)

    def noticing_snooze(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except Snooze as snooze:
            self.leave_to_snooze(snooze)

    def leave_to_snooze(self, snooze: Snooze) -> NoReturn:
        """Called while `snooze` is being handled."""
        if self.is_over:
            raise
        self._snooze, self.snooze_seconds = type(snooze).__name__, snooze.seconds
        # Now, and not once the layers have unwound: a lock's release starts the next job.
        if isinstance(snooze, RetryAfter) and self._gate is not None and self._gate.rate_keys:
            with shielded():
                self.station.chores.do([partial(self._hold_keys, snooze.seconds)])
        raise Waiting from None

    def _hold_keys(self, seconds: float) -> None:
        with self.station.app.using_store() as store:
            store.hold(self.gate.rate_keys, seconds)

    def _sleep(self, seconds: float) -> None:
        self.snooze_seconds = seconds
        try:
            if self.station.app.connection is not None:
                self.gate.admission.snooze(self.gate.reached, seconds)
                self.is_in_room = True
                return
        except StoreError:
            if isinstance(self.proxy, WokenMessage):
                # The room has the job already, and is told once it can be reached.
                self.follow_ups.unsent.append(partial(self.gate.admission.snooze, self.gate.reached, seconds))
                self.is_in_room = True
                return
        self.put_back_seconds = seconds

    def skip(self) -> Any:
        self.is_skipped = True

    def refused(self, layer: str, action: Literal["wait", "skip", "fail", "run"], key: str) -> None:
        self.refusals += action != "run"
        self.station.app.events.emit(Refused(self.subject, layer, action, key))

    def leave_to_room(self, *, is_second_delivery: bool) -> NoReturn:
        self.refusals += 1
        self.is_in_room, self.is_second_delivery = True, is_second_delivery
        raise Waiting

    def store_failed(self) -> None:
        """Called while a `StoreError` is being handled. Returns if the job is to run without its guards."""
        app = self.station.app
        # A move is no failure: the limits are all there, and will be again in a moment.
        policy = "wait" if app.store.connection.is_moving else app.settings.on_store_error
        if policy == "run":
            return
        self.refusals += 1
        if policy == "fail":
            raise
        self.put_back_seconds, self.is_held_up = _PUT_BACK_SECONDS, True
        raise Waiting from None

    def _end(self, outcome: Outcome) -> None:
        if self._gate is not None:
            self._gate.close()
        if self._timeouts is not None:
            self._timeouts.close()
        if outcome in ("completed", "skipped"):
            # Before the hooks store its result and send what comes next.
            self.unique_key.free_soon()
        self.is_over = True
        events = self.station.app.events
        if events.has_listeners(AttemptEnded):
            is_back = isinstance(self.proxy, WokenMessage) and outcome != "waiting"
            waited = self.proxy.claim.waited_seconds if is_back else None
            # A job that timed out may not have ended.
            ran = (self._ended or time.perf_counter()) - self._began if self.starts else None
            events.emit(AttemptEnded(self.subject, outcome, ran, waited))

    def take_unused_grant(self) -> list[str]:
        return self.gate.admission.take_unused_grant()


def _are_the_messages_own(args: tuple[Any, ...], kwargs: dict[str, Any], message: Message[Any]) -> bool:
    if len(args) != len(message.args) or not all(map(operator.is_, args, message.args)):
        return False
    return [*kwargs] == [*message.kwargs] and all(map(operator.is_, kwargs.values(), message.kwargs.values()))
