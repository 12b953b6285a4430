"""The ways in which an attempt can end. The executor returns an outcome, and the completer acts on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

#: An outcome's name in events and metrics. `waiting` means that the job will run later, with no retry spent.
State: TypeAlias = Literal["completed", "failed", "skipped", "waiting"]
#: How a job has ended for good. An `expired` job was past its `max_age`, and is a dead letter like a `dead` one.
#: A `failed` job has raised an error, but the broker has no middleware that retries it or makes it a dead letter.
FinalState: TypeAlias = Literal["completed", "skipped", "replaced", "cancelled", "expired", "dead", "failed"]


@dataclass(frozen=True, slots=True)
class Completed:
    result: Any
    state: ClassVar[State] = "completed"


@dataclass(frozen=True, slots=True)
class Failed:
    error: BaseException
    #: The seconds before which a retry would be in vain.
    least_backoff: float = 0
    state: ClassVar[State] = "failed"


@dataclass(frozen=True, slots=True)
class Skipped:
    is_cancelled: bool = False
    is_replaced: bool = False
    #: The message id of the newer job, if that is known.
    replaced_by: str = ""
    #: Whether the job is cancelled because its job set is.
    is_for_job_set: bool = False
    state: ClassVar[State] = "skipped"


@dataclass(frozen=True, slots=True)
class Waiting:
    """The job is now in the waiting room."""

    #: The shortest time until the job runs again.
    seconds: float = 0
    #: Whether the waiting room already had the job, from an earlier delivery of the same message.
    is_second_delivery: bool = False
    state: ClassVar[State] = "waiting"


@dataclass(frozen=True, slots=True)
class PutBack:
    """The job must come back later, and the waiting room cannot take it now."""

    seconds: float
    #: Whether an outage or `max_stuck` has kept the job from starting.
    is_piled_up: bool = False
    #: If the call that failed was a snooze, this repeats that call to the waiting room.
    snooze_again: Callable[[], object] | None = None
    state: ClassVar[State] = "waiting"


Outcome: TypeAlias = Completed | Failed | Skipped | Waiting | PutBack
