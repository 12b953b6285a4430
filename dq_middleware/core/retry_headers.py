"""Decides from an HTTP response's headers how long a provider wants its client to wait."""

import time
from collections.abc import Iterable
from typing import Any, Protocol

from .header_values import date_in, parts, unix_time, wait_in
from .header_windows import Window, unit_of, windows, words_of

#: Without it, `Retry-After: 0` would repeat the refused call as fast as the workers can.
SHORTEST_WAIT = 1.0
#: A quota may have a longer period, but it may also be raised in the meantime.
LONGEST_WAIT = 86400.0

# A guess that is too short costs one more refused call. One that is too long stops every job on the key.
_LONGEST_GUESS = 900.0
_LONGEST_LONE_RESET = 3600.0
# A longer header cannot be about a rate limit, and would make the patterns slow.
_LONGEST_HEADER = 1000


class Headers(Protocol):
    def items(self) -> Iterable[tuple[Any, Any]]: ...


def seconds_to_wait(headers: Headers, default: float) -> float:
    """Returns the number of seconds that the headers ask the client to wait, or `default` if they do not say."""
    fields = _fields(headers)
    # Prefer the provider's clock, since this machine's clock may differ from it.
    now = unix_time(date) if (date := date_in(fields.get("date", ""))) else time.time()
    asked, known = _asked_for(fields, now), windows(fields, now)
    # `Retry-After: 0` is often a wait that was rounded down, or a constant. A window that is used up knows better.
    seconds = asked or _until_used_up_windows_reset(known, default if asked is None else asked)
    if seconds is None:
        seconds = _guess(known) if asked is None else asked
    return max(SHORTEST_WAIT, default if seconds is None else min(seconds, LONGEST_WAIT))


def _fields(headers: Headers) -> dict[str, str]:
    fields: dict[str, str] = {}
    for raw_name, raw_value in headers.items():
        name, value = _text(raw_name).lower().replace("_", "-"), _text(raw_value).strip()
        joined = f"{fields[name]}, {value}" if fields.get(name, value) != value else value
        # Atlassian's beta headers describe limits that it does not enforce yet.
        if len(name) + len(joined) <= _LONGEST_HEADER and "beta" not in words_of(name):
            fields[name] = joined
    return fields


def _asked_for(fields: dict[str, str], now: float) -> float | None:
    """Reads `Retry-After` and its variants. Milliseconds go first as the most exact, and then the standard header."""
    found = []
    for name, value in fields.items():
        words = words_of(name)
        if {"retry", "after"} <= words or "retryafter" in words:
            # AWS counts in milliseconds without saying so.
            unit = 0.001 if name == "x-amz-retry-after" else unit_of(words)
            waits = (wait_in(part, unit, now) for part in parts(value))
            found += [(unit < 1, name == "retry-after", wait.seconds) for wait in waits if wait]
        elif name == "x-sentry-rate-limits":
            waits = (wait_in(limit.partition(":")[0].strip(), 1, now) for limit in value.split(","))
            found += [(False, False, wait.seconds) for wait in waits if wait]
    return max(found)[-1] if found else None


def _until_used_up_windows_reset(known: list[Window], default: float) -> float | None:
    # Azure writes -1 for a limit that it does not count.
    used_up = [each for each in known if each.remaining is not None and each.remaining < 1 and each.remaining != -1]
    waits = [wait for each in used_up if (wait := _until_reset(each)) is not None]
    # A long window that does not say when it resets outlasts a short one that does.
    has_unknown_reset = any(each.length and _until_reset(each) is None for each in used_up)
    return max([*waits, default] if has_unknown_reset else waits, default=None)


def _until_reset(window: Window) -> float | None:
    if window.resets_in is None:
        return window.length if window.length and window.length <= _LONGEST_GUESS else None
    if window.length and window.resets_in > max(2 * window.length, _LONGEST_GUESS):
        # No window resets later than its length, so the header must count in another unit.
        return min(window.length, _LONGEST_GUESS)
    return window.resets_in


def _guess(known: list[Window]) -> float | None:
    """Chooses among the windows that may have refused the call, although none is known to be used up."""
    uncounted = [each.resets_in for each in known if each.remaining is None and each.resets_in is not None]
    # Some tokens may remain and still be too few. A window with some requests left did not refuse the call.
    of_tokens = [
        each.resets_in for each in known if each.counts_tokens and (each.remaining or 0) > 0 and each.resets_in
    ]
    if short := [wait for wait in uncounted + of_tokens if wait <= _LONGEST_GUESS]:
        return max(short)
    return min((wait for wait in uncounted if wait <= _LONGEST_LONE_RESET), default=None)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
