"""Parses the values of rate limit headers: numbers, durations and points in time."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

#: The seconds in each unit that a value, or the name of its header, may have.
UNITS = {
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_DURATION_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(sorted(UNITS, key=len, reverse=True))}) ?")
_CLOCK = re.compile(rf"([0-9]+):([0-9]{{2}}):({_NUMBER})")
# No quota's period is longer than a month, so a value that says otherwise is not understood.
_LONGEST_PERIOD = 32 * 86400
# Without a time zone, a date that is further away may be the provider's local time.
_LONGEST_WITHOUT_ZONE = 3600


class Wait(NamedTuple):
    seconds: float
    #: Whether the header gave a point in time, so that the wait depends on two clocks.
    is_from_clock: bool = False


def number(text: str) -> float | None:
    return float(text) if re.fullmatch(rf"-?{_NUMBER}", text) else None


def parts(text: str) -> list[str]:
    """Splits a list of numbers. It has one number per window, or comes from a header that was sent twice."""
    is_list = re.fullmatch(rf"-?{_NUMBER}(?:, *-?{_NUMBER})+", text) and not re.fullmatch(r"\d{1,3}(,\d{3})+", text)
    return re.split(", *", text) if is_list else [text]


def wait_in(text: str, unit: float, now: float) -> Wait | None:
    """Reads a duration or a point in time. A bare number that is no Unix time counts in `unit`."""
    wait = _from_number(amount, unit, now) if (amount := number(text)) is not None else _from_text(text, now)
    return Wait(max(0.0, wait.seconds), wait.is_from_clock) if wait and wait.seconds <= _LONGEST_PERIOD else None


def date_in(text: str) -> datetime | None:
    """Reads an HTTP date, which is always in UTC, or an ISO 8601 date, which may lack a time zone."""
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return None


def unix_time(date: datetime) -> float:
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _from_number(amount: float, unit: float, now: float) -> Wait | None:
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e9 <= amount / per_second < 1e10:
            return Wait(amount / per_second - now, is_from_clock=True)
    return Wait(amount * unit) if amount >= 0 else None


def _from_text(text: str, now: float) -> Wait | None:
    # ISO 8601 writes `1m30s` as `PT1M30S`.
    duration = text.lower().removeprefix("pt")
    if duration and not _DURATION_PART.sub("", duration):
        return Wait(sum(float(amount) * UNITS[unit] for amount, unit in _DURATION_PART.findall(duration)))
    if clock := _CLOCK.fullmatch(text):
        return Wait(float(clock[1]) * 3600 + float(clock[2]) * 60 + float(clock[3]))
    if (date := date_in(text)) is None:
        return None
    seconds = unix_time(date) - now
    return Wait(seconds, is_from_clock=True) if date.tzinfo or seconds <= _LONGEST_WITHOUT_ZONE else None
