"""Runs one delivery through its actor's layers, and returns the outcome."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from dramatiq.middleware import Shutdown

from ..core.errors import JobCrashedError, JobWaits, StoreError, ThrottledError, WaitingLimitError
from ..core.events import AttemptEnded, Events, JobCancelled, Refused
from ..core.job import running_job
from ..core.logs import logger
from ..core.message_options import FIRST_TICKET, REFUSALS, REPLAYED, TRIES_ALONE
from ..core.outcome import Completed, Failed, Outcome, PutBack, Skipped, State, Waiting
from ..core.settings import Settings
from ..layers.timeout import Timeout
from ..store.operations import Store
from ..store.requests import Reception
from ..timeouts.interrupts import JobScope, current_scope
from ..timeouts.threads import TimeoutThreadPool
from .actor_spec import ActorSpec
from .announcing import announcing
from .attempt import Attempt, Call
from .by_hand import run_by_hand
from .cancellations import Cancellations
from .delivery import Delivery, sent_at
from .entering import is_only_to_be_skipped
from .guard_session import AWAY_SECONDS
from .job_thread import TakenOver
from .provider_refusals import Snoozed
from .suspects import DEATHS_OF_A_SUSPECT, SuspectGate


@dataclass(eq=False, repr=False)
class Executor:
    _new_attempt: Callable[[ActorSpec, Delivery, Call], Attempt]
    _store: Store
    _threads: TimeoutThreadPool
    _settings: Settings
    _gate: SuspectGate
    _cancellations: Cancellations
    #: Takes an actor's name.
    _is_paused: Callable[[str], bool]
    _events: Events
    #: Counts the attempts that have ended.
    _outcomes: Counter[State]
    #: Takes a job that has succeeded, and the seconds for which its function ran.
    _note_success: Callable[[Delivery, float], None]

    def execute(self, actor: ActorSpec, delivery: Delivery, call: Call) -> Outcome:
        attempt = self._new_attempt(actor, delivery, call)
        self._cancellations.running[attempt.scope] = delivery
        return self._conclude(attempt, partial(self._run, attempt))

    def take_over(self, attempt: Attempt, finish: Callable[[], Any]) -> Outcome:
        """Ends an attempt whose own thread is stuck. `finish` stands for the layers in which that thread is."""
        return self._conclude(attempt, lambda: Completed(attempt.finish_elsewhere(finish)))

    def _conclude(self, attempt: Attempt, run: Callable[[], Outcome]) -> Outcome:
        outcome = self.outcome_of(attempt, run)
        try:
            del self._cancellations.running[attempt.scope]
            self.close(attempt, outcome.state, was_interrupted=attempt.was_interrupted_in(outcome))
            return outcome
        finally:
            # A failure's traceback refers to this frame. A reference cycle would keep the job's memory alive.
            del outcome

    def close(self, attempt: Attempt, state: State, *, was_interrupted: bool) -> None:
        delivery = attempt.delivery
        if state == "completed":
            self._note_success(delivery, attempt.run_seconds or 0)
        if attempt.exits:
            attempt.exits.close()
        attempt.report_wait(attempt.actor.fixed.guards)
        self._outcomes[state] += 1
        attempt.close(has_succeeded=state == "completed", was_interrupted=was_interrupted)
        if state in ("completed", "skipped"):
            # Free the key before Dramatiq stores the result and sends follow-ups, or they would be duplicates.
            delivery.message_keys.free_soon()
        if self._events.has_listeners(AttemptEnded):
            waited = None if state == "waiting" else delivery.waited_seconds
            self._events.emit(AttemptEnded(delivery.subject, state, attempt.run_seconds, waited))

    def outcome_of(self, attempt: Attempt, run: Callable[[], Outcome]) -> Outcome:
        """Runs the attempt as the current job, and returns its outcome. It raises only `TakenOver`."""
        token = running_job.set(attempt.job)
        try:
            return self.settle(attempt, self.run_to_end(attempt, run))
        except TakenOver:
            raise
        except BaseException as error:
            return failure_from(error)
        finally:
            running_job.reset(token)

    def run_to_end(self, attempt: Attempt, run: Callable[[], Outcome]) -> Outcome | None:
        """Returns None if the layers were unwound because the job is to wait or to stop. It raises the job's error."""
        try:
            outcome: Outcome = attempt.noticing_snooze(run)
            return outcome
        except TakenOver:
            raise
        except JobWaits:
            pass
        except BaseException as error:
            # If the job will come back, failing it as well would run it twice.
            if isinstance(attempt.early_end, Waiting | PutBack):
                logger.exception("A layer of %r raised while its job was leaving to wait.", attempt.actor.name)
            elif isinstance(error, Shutdown):
                attempt.was_shut_down = True
            elif not attempt.scope.has_expired:
                raise
        finally:
            if attempt.run_seconds is not None and not attempt.was_refused:
                attempt.job.message.options.pop(REFUSALS, None)
        return None

    def settle(self, attempt: Attempt, outcome: Outcome | None) -> Outcome:
        """Carries out an early end, which wins over whatever the outer layers have returned."""
        if attempt.scope.has_expired and not isinstance(attempt.early_end or outcome, Waiting):
            return self._cancelled(attempt)
        if isinstance(end := attempt.early_end, Snoozed):
            self._events.emit(Refused(attempt.delivery.subject, end.name, "wait", "", end.seconds, end.reason or None))
            has_started = attempt.run_seconds is not None
            return attempt.guards.snooze(end.seconds, end.cause, has_started=has_started, reason=end.reason)
        if attempt.was_shut_down and not end:
            return _handed_back(attempt)
        return end or outcome or Completed(None)

    def _cancelled(self, attempt: Attempt) -> Skipped:
        """Ends a job that was asked to stop, whatever it has raised or returned since."""
        ending = attempt.scope.ending or Skipped(is_cancelled=True)
        if ending.is_replaced:
            return attempt.guards.skip_as_replaced(ending.replaced_by)
        self._events.emit(JobCancelled(attempt.delivery.subject, was_running=attempt.run_seconds is not None))
        return ending

    def end_before_layers(self, attempt: Attempt) -> Skipped | None:
        """Returns how a job ends that is cancelled or replaced."""
        delivery = attempt.delivery
        if delivery.is_cancelled:
            return Skipped(is_cancelled=True, is_for_job_set=delivery.is_set_cancelled)
        if ending := self._cancellations.ending_for(attempt.job.message):
            attempt.scope.ending, attempt.scope.has_expired = ending, True
            return ending
        return attempt.guards.skip_as_replaced(delivery.replaced_by) if delivery.is_replaced else None

    def wait_at_gate(self, delivery: Delivery) -> None:
        if self._gate.is_closed:
            with delivery.without_time_limit():
                self._gate.wait_until_open()

    def _run(self, attempt: Attempt) -> Outcome:
        delivery = attempt.delivery
        if end := self.end_before_layers(attempt):
            return end
        if delivery.snooze_seconds:
            # The job was woken to have its `max_age` checked, and is not too old after all.
            return attempt.guards.snooze(delivery.snooze_seconds)
        if delivery.deaths >= DEATHS_OF_A_SUSPECT:
            return self._run_alone(attempt)
        self.wait_at_gate(delivery)
        return self._run_layers(attempt)

    def _run_alone(self, attempt: Attempt) -> Outcome:
        delivery, options, most = attempt.delivery, attempt.job.message.options, self._settings.max_crashes
        if most is not None and delivery.crashes >= most:
            cause = JobCrashedError(
                f"Job {attempt.job.name!r} has killed its worker {most} times, which is max_crashes."
            )
            delivery.fail_for_good(cause)
            raise cause
        # Wait longer each time, so that even a process with long jobs becomes empty in the end.
        patience = self._store.lease * 2 ** min(8, options.get(TRIES_ALONE, 0))
        attempt.exits = exits = ExitStack()
        with delivery.without_time_limit():
            exits.enter_context(self._gate.closed())
            is_alone = self._gate.wait_until_alone(patience)
        if not is_alone:
            options[TRIES_ALONE] = options.get(TRIES_ALONE, 0) + 1
            return attempt.guards.snooze(patience)
        try:
            with self._store.tracking_outages():
                self._store.run_alone(delivery.id_and_marks()[0], delivery.claim_token)
        except StoreError:
            return PutBack(0)
        logger.warning("Workers have died under job %r, so it runs alone.", attempt.job.message.message_id)
        return self._run_layers(attempt)

    def _run_layers(self, attempt: Attempt) -> Outcome:
        actor, delivery, job = attempt.actor, attempt.delivery, attempt.job
        job._run_layer, job._runner = partial(run_by_hand, attempt), attempt
        # Guards check for a pause themselves, and so does the waiting room.
        fixed = actor.fixed
        is_paused = not fixed.guards_every_job and delivery.is_stopped_by_pause(self._is_paused)
        must_wait = delivery.needs_revision or delivery.must_rejoin or (is_paused and not fixed.has_guard_for(job))
        if must_wait and (entered := self._enter(attempt, must_wait=True)):
            return entered
        if not actor.has_layers:
            attempt.report_wait(())
            return run_interruptibly(attempt.scope, attempt.call_function)

        job._bind()
        pipeline = actor.pipeline_for(job)
        attempt.report_wait(pipeline.guards)
        steps = pipeline.steps
        if actor.is_dynamic:
            attempt.guards.admission.later_guards = pipeline.guards
        if actor.sender_guards and (put_back := self.announce(attempt)):
            return put_back
        is_uncounted = not pipeline.guards_every_job and delivery.is_redelivered and not pipeline.has_guard_for(job)
        must_enter = delivery.needs_position or is_uncounted
        if must_enter and (entered := self._enter(attempt, must_wait=actor.is_scheduled)):
            return entered
        for step in steps:
            if isinstance(step, Timeout) and not self.prepare_timeout(attempt, step):
                return self.hold_back(attempt)
        return run_interruptibly(attempt.scope, partial(attempt.run, steps))

    def announce(self, attempt: Attempt) -> PutBack | None:
        """Announces the message to the guards that act at send, if its sender could not."""
        delivery, message = attempt.delivery, attempt.job.message
        sent, lifetime = message.options.get(FIRST_TICKET) or sent_at(message), delivery.seconds_until_too_old
        reception = Reception(sent, delivery.number, message.options.get(REPLAYED))
        try:
            with announcing(self._store, attempt.actor, message, lifetime, reception=reception) as is_marked:
                if is_marked:
                    attempt.guards.admission.has_message_changed = True
        except StoreError:
            return attempt.guards.without_store()
        return None

    def _enter(self, attempt: Attempt, *, must_wait: bool) -> Waiting | PutBack | None:
        """Moves a job that came through the broker to the waiting room, or places a woken one anew after a deploy.

        A job is moved if it has a scheduling layer or a job set, or if its actor is paused. A job whose worker has died
        is also moved if possible, since only the waiting room can count such deaths. For a job with guards, the guards
        handle pauses and deaths themselves.
        """
        if is_only_to_be_skipped(attempt.job) and not attempt.delivery.must_rejoin:
            return None
        try:
            is_new = attempt.guards.admission.enter_waiting_room(has_limits=attempt.actor.is_scheduled)
        except StoreError:
            return attempt.guards.without_store() if must_wait else None
        return Waiting(is_second_delivery=not is_new)

    def enter_anew(self, attempt: Attempt) -> Waiting | PutBack:
        """Puts a woken job back at its place, with its layers worked out again."""
        attempt.delivery.needs_revision = True
        try:
            return Waiting(is_second_delivery=not attempt.guards.admission.enter_waiting_room(has_limits=False))
        except StoreError:
            return PutBack(0)

    def prepare_timeout(self, attempt: Attempt, timeout: Timeout) -> bool:
        """Returns False if `max_stuck` keeps the job from starting."""
        if timeout.isolation == "process":
            # Start the child before the guards, so that its start-up does not delay a job that has its grant.
            attempt.timeouts.warm_child()
            return True
        return len(self._threads.stuck) < self._settings.max_stuck

    def hold_back(self, attempt: Attempt) -> Waiting | PutBack:
        self._events.emit(Refused(attempt.delivery.subject, "Timeout", "wait", ""))
        # This process now claims none of the actor's jobs, so the job waits for another process.
        attempt.actor.may_get_stuck = True
        return attempt.guards.snooze(0, is_piled_up=True)


def failure_from(error: BaseException) -> Failed:
    return Failed(error, (error.retry_after or 0) if isinstance(error, ThrottledError) else 0)


def _handed_back(attempt: Attempt) -> Waiting | PutBack:
    """Leaves a job that a shutdown has interrupted to another worker. It has not failed, so it spends no retry."""
    try:
        return attempt.guards.snooze(AWAY_SECONDS, is_piled_up=True)
    except WaitingLimitError:
        return PutBack(AWAY_SECONDS, is_piled_up=True)


def run_interruptibly(scope: JobScope, run: Callable[[], Any]) -> Completed:
    token = current_scope.set(scope)
    try:
        try:
            scope.open()
            return Completed(run())
        finally:
            scope.close()
    finally:
        # The interrupt may have been raised just before the first `close()`.
        if scope.was_interrupted:
            scope.close()
        current_scope.reset(token)
