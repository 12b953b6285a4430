"""A message on its way, as the senders and the adapters see it."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from dramatiq import Message


class Membership(NamedTuple):
    """How a job joins a job set. membership.lua explains the first three fields."""

    set_id: str
    how: Literal["new", "child", "step", "again"]
    previous_step: str = ""
    #: For an error's text. A member does not know it.
    name: str = ""


@dataclass(eq=False, slots=True)
class Parcel:
    """A message that is about to be sent, and what is known of its send."""

    #: The message as the caller gave it.
    original: Message[Any]
    #: A copy of it, with the options that it is sent with.
    message: Message[Any]
    membership: Membership | None = None
    body: bytes = b""
    #: Whether it goes to the waiting room, and not to the broker. None until that is decided.
    is_for_room: bool | None = None
    state: Literal["unsent", "unknown", "sent"] = "unsent"
