from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from dramatiq import Message

State: TypeAlias = Literal["queued", "waiting", "retrying", "completed", "skipped", "failed"]


@dataclass
class JobRecord:
    """What has become of one job so far."""

    message: Message[Any]
    #: `failed` is for good. A failed attempt that will be tried again is `retrying`.
    state: State = "queued"
    #: The layer that refused the job in its latest attempt, and the key.
    layer: str | None = None
    key: str | None = None
    result: Any = None
    #: From the latest attempt.
    error: BaseException | None = None
    #: Each time the job's function started, in seconds on the harness's clock.
    starts: list[float] = field(default_factory=list)
