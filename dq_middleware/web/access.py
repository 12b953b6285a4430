"""Who may see and change what, and which requests come from the console's own pages."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.requests import Request

from ..core.errors import ConfigurationError
from ..core.failure_text import LONGEST_TEXT


@dataclass(frozen=True)
class Access:
    """What `authorize` allows one request.

    Args:
        name: Who it is, for the action log.
        can_change: Whether they may pause, limit, cancel, retry and delete.
        can_see_arguments: Whether they may see jobs' arguments, and the errors' texts and tracebacks, which often
            repeat them.
    """

    name: str
    can_change: bool = False
    can_see_arguments: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 0 < len(self.name) <= LONGEST_TEXT:
            raise ConfigurationError(f"Access takes a name of 1 to {LONGEST_TEXT} characters.")
        # A method that was not called, or the text "false", would count as true.
        if not (isinstance(self.can_change, bool) and isinstance(self.can_see_arguments, bool)):
            raise ConfigurationError("Access takes True or False for can_change and can_see_arguments.")


Authorize: TypeAlias = Callable[[Any], Access | Awaitable[Access | None] | None]


def checked_authorize(authorize: object) -> None:
    if not callable(authorize):
        raise ConfigurationError(
            "A mounted console needs authorize(request), which returns an Access, or None to refuse the request."
        )


def checked_access(answer: object) -> Access | None:
    if not isinstance(answer, Access | None):
        raise ConfigurationError(f"authorize must return an Access or None, not a {type(answer).__name__}.")
    return answer


def is_same_origin(request: Request) -> bool:
    """A page cannot forge these headers. Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    hosts = headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0]
    origin = headers.get("origin", "").partition("://")[2]
    return bool(origin) and origin.lower() in (host.strip().lower() for host in hosts)
