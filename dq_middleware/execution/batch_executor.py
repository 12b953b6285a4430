"""Runs the jobs of a batch: each through its own layers, then all in one call. Each then gets an outcome of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..core.errors import JobWaits, RetryAfter, Snooze
from ..core.job import running_job
from ..core.message_options import BATCH_SIZE, REFUSALS
from ..core.outcome import Completed, Failed, Outcome, PutBack, Skipped, Waiting
from ..layers.timeout import Timeout
from .actor_spec import ActorSpec
from .attempt import Attempt, Call
from .batch_call import BatchMember, CallAttempt, MemberAttempt
from .batch_spec import BatchSpec
from .by_hand import run_by_hand
from .cancellations import Cancellations
from .executor import Executor, failure_from, run_interruptibly
from .guard_session import BEFORE_ALL_GUARDS
from .job_sessions import WorkerParts
from .job_thread import TakenOver
from .provider_refusals import Snoozed
from .reservations import Reservation

# What a job's own layers give if they let it into the call.
_JOINS = Completed(None)


@dataclass(eq=False, repr=False)
class BatchExecutor:
    _parts: WorkerParts
    _executor: Executor
    _cancellations: Cancellations

    def execute(
        self, actor: ActorSpec, members: Sequence[BatchMember], function: Callable[..., Any], reservation: Reservation
    ) -> None:
        """Gives each member its outcome. `reservation` has the guards that Redis has taken for the call."""
        try:
            self._executor.wait_at_gate(members[0].delivery)
            if joined := self._join(actor, members, function):
                call = CallAttempt(self._parts, actor, joined, function, reservation)
                self._cancellations.running[call.scope] = call.delivery
                self._conclude(call, partial(self._run, call))
        except TakenOver:
            raise
        except BaseException:
            self._abandon(members)
            raise

    def take_over(self, call: CallAttempt, finish: Callable[[], Any]) -> None:
        """Ends a call whose own thread is stuck, as `Executor.take_over` does."""
        self._conclude(call, lambda: Completed(call.finish_elsewhere(finish)))

    def _join(
        self, actor: ActorSpec, members: Sequence[BatchMember], function: Callable[..., Any]
    ) -> list[BatchMember]:
        joined: list[BatchMember] = []
        items, is_broken_off = 0, False
        for member in members:
            member.attempt = attempt = MemberAttempt(
                self._parts, actor, member.delivery, Call(function, *member.arguments)
            )
            enter = partial(self._enter, member, attempt, joined[0] if joined else None, items)
            outcome = PutBack(0) if is_broken_off else member.in_context(self._executor.outcome_of, attempt, enter)
            if outcome is _JOINS:
                joined.append(member)
                items += len(member.items)
            else:
                member.in_context(self._end, member, partial(_as_it_is, outcome))
                is_broken_off = actor.is_in_order and not isinstance(outcome, Skipped)
        return joined

    def _enter(self, member: BatchMember, attempt: Attempt, first: BatchMember | None, items_before: int) -> Outcome:
        """Takes a job through the layers that apply to each job."""
        job, batch = attempt.job, _batch_of(attempt)
        job._runner = attempt
        if end := self._executor.end_before_layers(attempt):
            return end
        job._bind()
        batch.layer._count_items(job)
        attempt.report_wait(attempt.actor.fixed.guards)
        member.items = batch.list_of(job, member.arguments)
        for guard in batch.call_guards:
            if not guard.layer._may_be_taken_early:
                member.rules[guard] = found[0] if (found := guard.rule_for(job)) else None
        if first and not _fits(batch, member, first, items_before):
            # A deploy has changed what Redis went by.
            return self._executor.enter_anew(attempt)
        if attempt.actor.sender_guards and (put_back := self._executor.announce(attempt)):
            return put_back
        for skip in batch.skips:
            if skip._skips(job):
                attempt.skip(skip)
                return Skipped()
        if len(batch.job_guards) > 1:
            attempt.enter_guards(batch.job_guards)
        return _JOINS

    def _run(self, call: CallAttempt) -> Outcome:
        steps = call.steps_for(_batch_of(call).call_steps(call.actor.pipeline_for(call.job)))
        for step in steps:
            if isinstance(step, Timeout) and not self._executor.prepare_timeout(call, step):
                call.is_held_back = True
                return Waiting()
        # A job that was cancelled just before the call was listed as running must not be in it.
        if any(self._cancellations.ending_for(job.message) for job in call.job.batch):
            return Waiting()
        call.job._run_layer, call.job._runner = partial(run_by_hand, call), call
        return run_interruptibly(call.scope, partial(call.run, steps))

    def _conclude(self, call: CallAttempt, run: Callable[[], Outcome]) -> None:
        token = running_job.set(call.job)
        try:
            outcome = self._executor.run_to_end(call, run)
        except TakenOver:
            raise
        except BaseException as error:
            outcome = failure_from(error)
        finally:
            running_job.reset(token)
        del self._cancellations.running[call.scope]
        has_succeeded = isinstance(outcome, Completed) and call.early_end is None
        call.close(has_succeeded=has_succeeded, was_interrupted=call.was_interrupted_in(outcome))
        self._share_out(call, outcome if isinstance(outcome, Failed) else call.early_end or outcome)

    def _share_out(self, call: CallAttempt, end: Outcome | Snoozed | None) -> None:
        items, results = sum(len(member.items) for member in call.members), None
        try:
            results = _batch_of(call).results_in(end.result, items) if isinstance(end, Completed) else None
        except ValueError as error:
            # One of the user's layers has changed the result.
            end = Failed(error)
        start, retry_delays, is_after_return = 0, dict[object, int](), False
        for member in call.members:
            own_end, count = end, len(member.items)
            if results is not None:
                own_end, start = _end_for(results[start : start + count], call), start + count
            is_shared = isinstance(end, Failed) and len(call.members) > 1
            if is_shared:
                member.delivery.job.message.options[BATCH_SIZE] = max(1, items // 2)
                member.delivery.retry_delays = retry_delays
            settle = partial(self._settle, call, own_end, is_shared=is_shared, is_after_return=is_after_return)
            member.in_context(self._end, member, settle)
            if call.actor.is_in_order and not isinstance(member.outcome, Completed | Skipped):
                is_after_return = True

    def _settle(
        self, call: CallAttempt, end: Outcome | Snoozed | None, attempt: MemberAttempt, *, is_shared: bool,
        is_after_return: bool,
    ) -> Outcome:  # fmt: skip
        """`is_after_return` says that a job before this one in its `InOrder` key will be back."""
        attempt.take_part_in(call)
        options = attempt.job.message.options
        if call.was_refused and not isinstance(end, Completed):
            options[REFUSALS] = call.job.message.options[REFUSALS]
        elif call.run_seconds is not None:
            options.pop(REFUSALS, None)
        if ending := self._cancellations.ending_for(attempt.job.message):
            attempt.scope.ending, attempt.scope.has_expired = ending, True
        if attempt.has_guards:
            error = None if isinstance(end, Completed | Skipped) else JobWaits()
            if call.run_seconds is None:
                attempt.guards.note_refusal()
            attempt.guards.leave(BEFORE_ALL_GUARDS, error)
        if not attempt.scope.has_expired:
            if call.is_held_back:
                return self._executor.hold_back(attempt)
            if isinstance(end, Waiting):
                return self._executor.enter_anew(attempt)
            has_excuse = is_shared or is_after_return
            if isinstance(end, Failed) and has_excuse and not attempt.delivery.would_be_retried(end.error):
                if is_shared:
                    options[BATCH_SIZE] = 1
                return self._executor.enter_anew(attempt)
        attempt.early_end = None if isinstance(end, Completed) else end
        return self._executor.settle(attempt, end if isinstance(end, Completed) else None)

    def _end(self, member: BatchMember, settle: Callable[[MemberAttempt], Outcome]) -> None:
        attempt = member.attempt
        assert attempt
        try:
            outcome = settle(attempt)
        except Exception as error:
            outcome = Failed(error)
        member.attempt, member.outcome = None, outcome
        self._executor.close(attempt, outcome.state, was_interrupted=False)

    def _abandon(self, members: Sequence[BatchMember]) -> None:
        """An interrupt has come between two steps. The jobs that have no outcome yet go back to waiting."""
        for member in members:
            if member.attempt:
                member.in_context(self._end, member, partial(_as_it_is, PutBack(0)))


def _batch_of(attempt: Attempt) -> BatchSpec:
    assert attempt.actor.batch
    return attempt.actor.batch


def _as_it_is(outcome: Outcome, attempt: Attempt) -> Outcome:
    """For a job that is not in the call."""
    if attempt.has_guards:
        attempt.guards.note_refusal()
        attempt.guards.leave(BEFORE_ALL_GUARDS, None)
    return outcome


def _fits(batch: BatchSpec, member: BatchMember, first: BatchMember, items_before: int) -> bool:
    for guard, rule in member.rules.items():
        other = first.rules[guard]
        if (rule and rule.resource) != (other and other.resource):
            return False
    has_room = items_before + len(member.items) <= batch.layer.size
    return has_room and batch.may_join(member.delivery.job, first.delivery.job)


def _end_for(results: list[Any], call: CallAttempt) -> Outcome | Snoozed:
    """Returns how a job ends that has these results for its items."""
    for result in results:
        if isinstance(result, RetryAfter) and call.item_refusal:
            return call.item_refusal
        if isinstance(result, Snooze):
            return Snoozed(type(result).__name__, result.seconds, "snooze", result._reason)
        if isinstance(result, BaseException):
            return failure_from(result)
    return Completed(results)
