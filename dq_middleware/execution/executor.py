"""Runs one delivery through its actor's layers, and says how that ended."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..core.errors import JobWaits, StoreError
from ..core.events import AttemptEnded, Events, Refused
from ..core.job import running_job
from ..core.logs import logger
from ..core.message_options import DUPLICATE_OF
from ..core.outcome import Completed, Failed, Outcome, PutBack, Skipped, State, Waiting
from ..core.settings import Settings
from ..layers.timeout import Timeout
from ..store.operations import Store
from ..timeouts.threads import TimeoutThreadPool
from .actor_spec import ActorSpec
from .announcing import announcing
from .attempt import Attempt, Call, Snoozed
from .by_hand import run_by_hand
from .delivery import Delivery, sent_at
from .suspects import DEATHS_OF_A_SUSPECT, run_suspect


@dataclass(eq=False, repr=False)
class Executor:
    _new_attempt: Callable[[ActorSpec, Delivery, Call], Attempt]
    _store: Store
    _threads: TimeoutThreadPool
    _settings: Settings
    #: Whether a child process can import the app.
    _can_isolate: bool
    _events: Events

    def execute(self, actor: ActorSpec, delivery: Delivery, call: Call) -> Outcome:
        attempt = self._new_attempt(actor, delivery, call)
        token = running_job.set(delivery.job)
        state: State = "failed"
        try:
            outcome = self._outcome_of(attempt)
            state = outcome.state
            return outcome
        except BaseException as error:
            return Failed(error)
        finally:
            running_job.reset(token)
            attempt.close()
            if state in ("completed", "skipped"):
                # Before Dramatiq stores its result and sends what comes next, which must not be its duplicate.
                delivery.deduplication_key.free_soon()
            if self._events.has_listeners(AttemptEnded):
                waited = None if state == "waiting" else delivery.waited_seconds
                self._events.emit(AttemptEnded(delivery.subject, state, attempt.run_seconds, waited))

    def _outcome_of(self, attempt: Attempt) -> Outcome:
        """An early end stands, whatever the layers outside it have returned."""
        outcome: Outcome | None = None
        try:
            outcome = attempt.noticing_snooze(partial(self._run, attempt))
        except JobWaits:
            pass
        except BaseException:
            # The job will come back, and to fail it as well would run it twice.
            if not isinstance(attempt.early_end, Waiting | PutBack):
                raise
            logger.exception("A layer of %r raised while its job was leaving to wait.", attempt.actor.name)
        if isinstance(end := attempt.early_end, Snoozed):
            self._events.emit(Refused(attempt.delivery.subject, end.name, "wait", ""))
            return attempt.guards.snooze(end.seconds, end.cause, has_started=attempt.run_seconds is not None)
        return end or outcome or Completed(None)

    def _run(self, attempt: Attempt) -> Outcome:
        actor, delivery, job = attempt.actor, attempt.delivery, attempt.job
        if delivery.is_cancelled:
            return Skipped()
        if delivery.snooze_seconds:
            # It was woken for its `max_age`, and is not too old after all.
            return attempt.guards.snooze(delivery.snooze_seconds)
        job._run_layer = partial(run_by_hand, attempt)
        if delivery.deaths >= DEATHS_OF_A_SUSPECT and self._can_isolate:
            attempt.timeouts.warm_child()
            attempt.as_suspect = partial(run_suspect, delivery, max_crashes=self._settings.max_crashes)
        if not actor.has_layers:
            return Completed(attempt.call_function())

        job._bind()
        steps = actor.pipeline_for(job).steps
        if actor.sender_guards and (put_back := self._announce(attempt)):
            return put_back
        if not delivery.is_stored and (joined := self._join(attempt)):
            return joined
        for step in steps:
            if isinstance(step, Timeout) and (held_up := self._prepare_timeout(attempt, step)):
                return held_up
        return Completed(attempt.run_steps(steps))

    def _announce(self, attempt: Attempt) -> PutBack | None:
        """Does the sender's part for a message whose sender could not."""
        delivery, message = attempt.delivery, attempt.job.message
        lifetime, sent, received = delivery.seconds_until_too_old, sent_at(message), delivery.number
        try:
            with announcing(self._store, attempt.actor, message, lifetime, sent=sent, received=received) as is_marked:
                if is_marked:
                    attempt.guards.admission.has_message_changed = True
        except StoreError:
            return attempt.guards.without_store()
        return None

    def _join(self, attempt: Attempt) -> Waiting | PutBack | None:
        """A job that came through the broker takes its turn in the waiting room if it has a scheduling layer.

        So does one whose worker has died, since only the room can count how often that happens.
        """
        is_scheduled, delivery = attempt.actor.is_scheduled, attempt.delivery
        if not (is_scheduled or delivery.is_redelivered) or DUPLICATE_OF in attempt.job.message.options:
            return None
        try:
            return Waiting(is_second_delivery=not attempt.guards.admission.join(has_limits=is_scheduled))
        except StoreError:
            return attempt.guards.without_store() if is_scheduled else None

    def _prepare_timeout(self, attempt: Attempt, timeout: Timeout) -> Waiting | PutBack | None:
        if timeout.isolation == "process":
            # Before the guards, so that a cold start comes between no grant and its job.
            attempt.timeouts.warm_child()
        elif len(self._threads.stuck) >= self._settings.max_stuck:
            self._events.emit(Refused(attempt.delivery.subject, "Timeout", "wait", ""))
            # This process now claims none of the actor's jobs, so the job waits for another.
            attempt.actor.may_get_stuck = True
            return attempt.guards.snooze(0, is_held_up=True)
        return None
