"""What the calls to Redis that belong to one `send()` have in common."""

from collections import defaultdict
from contextvars import ContextVar


class Send:
    """The context of one message's send. Its calls to one server share one timeout."""

    __slots__ = ("_token", "is_by_worker", "waited")

    def __init__(self, *, is_by_worker: bool) -> None:
        #: True for a job's follow-up, and for a message that a worker only passes on.
        self.is_by_worker = is_by_worker
        #: By server, the seconds that the send has waited for answers.
        self.waited: defaultdict[str, float] = defaultdict(float)

    def __enter__(self) -> None:
        self._token = current_send.set(self)

    def __exit__(self, *_: object) -> None:
        current_send.reset(self._token)


current_send: ContextVar[Send | None] = ContextVar("dq_middleware.send", default=None)
