"""What an adapter needs in order to send many messages in one call."""

from dataclasses import dataclass
from typing import Any, Literal

from dramatiq import Message


@dataclass(eq=False, slots=True)
class Parcel:
    """A message that is about to be sent, and what is known of its send."""

    #: The message as the caller gave it.
    original: Message[Any]
    #: A copy of it, with the options that it is sent with.
    message: Message[Any]
    body: bytes = b""
    #: Whether it goes to the waiting room, and not to the broker. None until that is decided.
    is_for_room: bool | None = None
    state: Literal["unsent", "unknown", "sent"] = "unsent"
