"""Validates the arguments of `Control`'s methods, and converts them to the form that the store uses."""

import re
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice
from typing import TypeVar

from ..core.errors import ConfigurationError
from ..core.keys import is_whole_number, stored_key
from ..core.values import count_of, seconds_of
from ..core.wording import exact
from ..store.format import Key

T = TypeVar("T")

_TIMES = ("lasting", "older than", "newer than")
_HASHED_KEY = re.compile(r"[!-~]{60}%%[0-9a-f]{32}")


def checked_text(value: object, name: str) -> str:
    # An unset variable must not come to mean "all".
    if not isinstance(value, str) or not value:
        raise ConfigurationError(f"The {name} must be text, and cannot be empty. It is {value!r}.")
    return value


def optional_text(value: object, name: str) -> str | None:
    return None if value is None else checked_text(value, name)


def optional_list(values: Iterable[T] | None, name: str) -> list[T] | None:
    """Reads a filter that is a list. None means no filter, and an empty list matches nothing."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable | None):
        raise ConfigurationError(f"{name} must be a list of ids, and not a {type(values).__name__}.")
    return None if values is None else list(values)


def checked_key(key: object, name: str = "key") -> str:
    """Returns a key in its stored form. A long key is displayed as a hash, so that form is accepted too."""
    text = checked_text(key, name)
    return text if _HASHED_KEY.fullmatch(text) else stored_key(text)


def checked_tenant(tenant: object) -> str:
    """Returns a tenant's name in its stored form. A number names the same tenant as its text."""
    return checked_key(str(int(tenant)) if is_whole_number(tenant) else tenant, "tenant")


def key_or_pattern(key: object) -> str:
    """Returns a key or a pattern in its stored form. Only a pattern ends in a bare `*`, since keys escape it."""
    text = checked_text(key, "key")
    if not text.endswith("*"):
        return checked_key(text)
    beginning = text[:-1] and stored_key(text[:-1])
    if len(beginning) > Key.LONGEST_PATTERN:
        raise ConfigurationError(
            f"A pattern can have {Key.LONGEST_PATTERN} characters before its *. "
            "A space, or a character outside ASCII, counts as three or more."
        )
    return f"{beginning}*"


def checked_count(value: object, name: str, lowest: int = 1) -> int:
    try:
        return count_of(value, name, lowest)
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None


def page_of(items: Iterable[T], limit: int, offset: int, *, extra: int = 0) -> list[T]:
    """Returns one page of the items. With `extra=1`, one more item tells the caller whether another page follows."""
    first = checked_count(offset, "offset", lowest=0)
    return list(islice(items, first, first + checked_count(limit, "limit") + extra))


def optional_seconds(value: float | timedelta | None, name: str) -> float | None:
    try:
        return None if value is None else seconds_of(value, name)
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None


def described(**parts: object) -> str:
    """Describes the subject of a change, for the action log. Times must have been checked."""
    given = {name.replace("_", " "): value for name, value in parts.items() if value or value == 0}
    return ", ".join(
        f"{name} {exact(seconds_of(value, name)) if name in _TIMES else value}" for name, value in given.items()
    )
