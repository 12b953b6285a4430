"""The one call that the jobs of a batch share: how it looks to its layers, and how it gets through its guards."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from ..core.acquiring import RunningJob
from ..core.built_in import BoundGuard
from ..core.costs import reported_cost, starts_to_correct
from ..core.errors import RetryAfter
from ..core.events import Subject
from ..core.job import Job
from ..core.outcome import Failed, Outcome
from ..core.pipeline import Step
from ..core.rules import Rule
from .actor_spec import ActorSpec
from .attempt import Attempt, Call
from .batch_costs import BatchCosts, Payer
from .batch_spec import Arguments
from .delivery import Delivery, MessageKeys
from .job_sessions import WorkerParts
from .provider_refusals import Snoozed
from .reservations import Reservation


class MemberAttempt(Attempt):
    """A job's attempt within a batch. It has the guards that apply to each job."""

    #: The call that the job is in, while that runs.
    shared_call: "CallAttempt | None" = None

    def report_cost(self, cost: float, key: str | None, position: int | None) -> None:
        report = self.shared_call.report_cost if self.shared_call else super().report_cost
        report(cost, key, position)

    def take_part_in(self, call: Attempt) -> None:
        """Records that this job was in a batch, whose call has ended."""
        self._began, self._ended, self.was_shut_down = call._began, call._ended, call.was_shut_down
        self.scope.has_expired, self.delivery.ended_by = call.scope.has_expired, call.delivery.ended_by
        self.shared_call = None


@dataclass(eq=False, slots=True)
class BatchMember:
    """One of the jobs that Redis has put in a batch."""

    delivery: Delivery
    arguments: Arguments
    #: Calls a function with the context variables that Dramatiq's hooks have set for this job.
    in_context: Callable[..., Any]
    #: It is there from the job's first layer until its outcome is known.
    attempt: MemberAttempt | None = None
    items: Sequence[Any] = ()
    #: Its rule for each guard of the call, where a function of the job decides that rule.
    rules: dict[BoundGuard, Rule | None] = field(default_factory=dict)
    outcome: Outcome | None = None

    def join(self, call: "CallAttempt", position: int) -> Payer:
        assert self.attempt
        self.attempt.shared_call, self.delivery.job._position = call, position
        return Payer(
            self.attempt, {rule.resource: rule.cost for rule in self.rules.values() if rule and rule.is_summed}
        )


class CallDelivery(Delivery):
    """Stands for all the deliveries of a batch. It has the first one's id, and nothing of its own in Redis."""

    is_call = is_in_batch = True

    def __init__(self, deliveries: Sequence[Delivery], job: Job, reservation: Reservation) -> None:
        self._first = first = deliveries[0]
        self._deliveries, self.job, self.reservation = deliveries, job, reservation
        self.subject, self.number, self.claim_token = first.subject, first.number, first.claim_token
        self.rank, self.waited_for, self.began = first.rank, first.waited_for, first.began
        # The jobs free their own keys.
        self.message_keys = MessageKeys(job, lambda _: None, lambda _: None)
        self.message_keys.is_freed = True

    def subjects(self) -> list[Subject]:
        return [delivery.subject for delivery in self._deliveries]

    def is_stopped_by_pause(self, is_paused: Callable[[str], bool]) -> bool:
        return False

    def message_for_first_call(self, has_changed: bool, is_likely_to_wait: bool, most_bytes: int) -> bytes:
        return b""

    def can_wait_with(self, payload: bytes) -> bool:
        return False

    def id_and_marks(self) -> tuple[str, str]:
        return self._first.id_and_marks()

    def encode(self) -> bytes:
        raise TypeError("Only the jobs of a batch can wait, and not their call.")

    def seconds_until_too_old(self) -> float | None:
        return None

    def extend_time_limit(self, seconds: float) -> None:
        self._first.extend_time_limit(seconds)

    def without_time_limit(self) -> AbstractContextManager[None]:
        return self._first.without_time_limit()

    def settle_tentative_leases(self) -> None:
        self._first.settle_tentative_leases()

    def fail_for_good(self, cause: Exception) -> None:
        raise TypeError("Only the jobs of a batch can fail for good, and not their call.")

    def would_be_retried(self, error: BaseException) -> bool:
        return False


class CallAttempt(Attempt):
    """The attempt at a batch's call. Its job has the joined list."""

    #: How the jobs end whose items have got a `RetryAfter` as their result.
    item_refusal: Snoozed | Failed | None = None
    #: Whether `max_stuck` has kept it from starting.
    is_held_back = False

    def __init__(
        self, parts: WorkerParts, actor: ActorSpec, members: Sequence[BatchMember], function: Callable[..., Any],
        reservation: Reservation,
    ) -> None:  # fmt: skip
        assert actor.batch
        first = members[0]
        args, kwargs = actor.batch.joined(first.arguments, [item for member in members for item in member.items])
        job = Job(first.delivery.job.message.copy(args=args, kwargs=kwargs), actor.bind)
        job._batch = [member.delivery.job for member in members]
        self.members = members
        self._costs = BatchCosts([member.join(self, position) for position, member in enumerate(members)])
        delivery = CallDelivery([member.delivery for member in members], job, reservation)
        super().__init__(parts, actor, delivery, Call(function, args, kwargs))

    def running_job(self) -> RunningJob:
        """It has the starts that a job would have alone, so that `report_cost` picks the same limit."""
        running = super().running_job()
        return running._replace(starts=[*self._costs.quota_starts(), *running.starts])

    def report_cost(self, cost: float, key: str | None, position: int | None) -> None:
        scaled = reported_cost(cost)
        for start in starts_to_correct(key, self.running_job().starts, f"job {self.job.name!r}"):
            self._costs.correct(self, start, scaled, position)

    def steps_for(self, steps: Sequence[Step]) -> list[Step]:
        """Returns the steps with each guard's rule worked out from the jobs, and not from the joined list."""
        return [[*map(self._for_all_jobs, step)] if isinstance(step, list) else step for step in steps]

    def before_start(self) -> None:
        for member in self.members:
            if member.attempt and member.attempt.has_guards:
                member.attempt.before_start()
        super().before_start()

    def call_function(self) -> Any:
        results = super().call_function()
        if refusal := next((each for each in results or () if isinstance(each, RetryAfter)), None):
            self.item_refusal = self._hold_rate_keys(refusal)
        return results

    def _for_all_jobs(self, guard: BoundGuard) -> BoundGuard:
        if guard not in self.members[0].rules:
            return guard
        if (rule := self.members[0].rules[guard]) is None:
            return BoundGuard(guard.layer, guard.rule, lambda _: None)
        if rule.is_summed:
            rule = rule._replace(cost=sum(own.cost for member in self.members if (own := member.rules[guard])))
        return BoundGuard(guard.layer, rule)
