"""Finds the windows of a provider's rate limits in its headers: what remains of each, and when it starts again.

Providers order and spell the same few words in many ways. So a name is read word by word, and the words that are left,
such as `tokens` and `day`, say which window the header belongs to.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from .header_values import UNITS, Wait, number, parts, wait_in

_REMAINING, _RESET, _LENGTH = {"remaining", "left"}, {"reset", "resets"}, {"interval", "window", "period"}
_FILLERS = {"x", "rate", "limit", "ratelimit", "after", "at", "in", "time", "timestamp", "epoch", "utc"}
_PERIODS = {
    **dict.fromkeys(("second", "secondly"), 1),
    **dict.fromkeys(("minute", "minutely"), 60),
    **dict.fromkeys(("hour", "hourly"), 3600),
    **dict.fromkeys(("day", "daily", "24hour"), 86400),
    **dict.fromkeys(("month", "monthly"), 31 * 86400),
}
# In a name, `minute` is a window and `minutes` is a unit.
_UNITS_IN_NAMES = {word: unit for word, unit in UNITS.items() if word not in _PERIODS}

Name = frozenset[str]


class Window(NamedTuple):
    remaining: float | None
    resets_in: float | None
    length: float | None = None
    counts_tokens: bool = False


def words_of(name: str) -> set[str]:
    # `x-ms-` stands for Microsoft, and not for milliseconds.
    return set(re.findall(r"[a-z0-9]+", name.removeprefix("x-ms-")))


def unit_of(words: set[str]) -> float:
    return min((_UNITS_IN_NAMES[word] for word in words & _UNITS_IN_NAMES.keys()), default=1)


def windows(fields: dict[str, str], now: float) -> list[Window]:
    limits = {name: value for name, value in fields.items() if re.search("limit|quota|throttl", name)}
    return [*_in_separate_headers(limits, now), *_in_structured_fields(limits, now)]


def _in_separate_headers(fields: dict[str, str], now: float) -> Iterator[Window]:
    remaining: dict[Name, list[float | None]] = {}
    resets: defaultdict[Name, list[list[Wait | None]]] = defaultdict(list)
    lengths: dict[Name, float] = {}
    for header, value in fields.items():
        words = words_of(header)
        name = frozenset(words - _REMAINING - _RESET - _LENGTH - _FILLERS - _UNITS_IN_NAMES.keys())
        if words & _RESET:
            resets[name].append([wait_in(part, unit_of(words), now) for part in parts(value)])
        elif words & _REMAINING:
            remaining[name] = [number(part) for part in parts(value)]
        elif words & _LENGTH and (wait := wait_in(value, unit_of(words), now)):
            lengths[name] = wait.seconds

    for name in remaining.keys() | resets.keys():
        length = lengths.get(name) or next((_PERIODS[word] for word in sorted(name) if word in _PERIODS), None)
        counts = remaining.get(name)
        if counts is None:
            # One reset may serve counts with longer names, and is then about the count that has run out.
            served = [count for other in remaining.keys() - resets.keys() if name < other for count in remaining[other]]
            counts = [min((count for count in served if count is not None), default=None)]
        elif name not in resets and any(other < name and other not in remaining for other in resets):
            continue
        for count, *waits in zip_longest(counts, *resets.get(name, ())):
            yield Window(count, _most_reliable(waits), length, bool(name & {"token", "tokens"}))


def _most_reliable(waits: list[Any]) -> float | None:
    """Prefers a duration, which is right even if a clock is wrong."""
    known: list[Wait] = [wait for wait in waits if wait]
    return min(known, key=lambda wait: wait.is_from_clock).seconds if known else None


def _in_structured_fields(fields: dict[str, str], now: float) -> Iterator[Window]:
    """Reads the IETF drafts' `RateLimit`, and others that have a whole window in one header, such as Zendesk's."""
    lengths = {policy: _first(values, "w") for policy, values in _members(fields.get("ratelimit-policy", ""))}
    for header, text in fields.items():
        for policy, values in _members(text) if "policy" not in header else ():
            remaining, reset = _first(values, "r", "remaining"), _first(values, "t", "reset", "resets")
            wait = None if reset is None else wait_in(f"{reset:f}", 1, now)
            if remaining is not None or wait:
                yield Window(remaining, wait.seconds if wait else None, lengths.get(policy), "token" in policy)


def _members(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Returns the name and parameters of each item in a list. A dictionary counts as one item without a name."""
    if "=" not in text:
        return []
    # Imported late, since few providers send such a header.
    import http_sf

    field = text.lower().encode(errors="replace")
    with suppress(ValueError):
        items: Any = http_sf.parse(field, tltype="list")
        return [(str(name), values) for name, values in items]
    with suppress(ValueError):
        members: Any = http_sf.parse(field, tltype="dictionary")
        return [
            ("", {key: each for name, (value, more) in members.items() for key, each in [(name, value), *more.items()]})
        ]
    return []


def _first(values: dict[str, Any], *names: str) -> float | None:
    return next((found for name in names if (found := number(str(values.get(name)))) is not None), None)
