"""The messages that Dramatiq sends on behalf of one that is ending: its retry, callbacks and next step."""

from collections.abc import Callable


class FollowUps:
    """All must be sent before the message is acknowledged, or else it goes to the dead letters."""

    message_ids: tuple[str, ...] = ()
    #: Those that an outage has put off.
    unsent: tuple[Callable[[], object], ...] = ()
    #: Whether one of them can never be sent.
    is_refused = False
    #: Set if the job itself is among them.
    retry_seconds: float | None = None
