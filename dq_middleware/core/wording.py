"""Writes numbers and times for people, and reads the whole numbers that people type."""

import re

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
# A separator is allowed only between thousands, since some people write 1,5 for one and a half.
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,15}|[1-9]\d{0,2}([,_ ]\d{3}){1,4})", re.ASCII)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def exact(seconds: float) -> str:
    """Formats a window without rounding it, so that the text can be passed back to `--window`."""
    unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:f}".rstrip("0").rstrip(".") + unit


def rough(seconds: float) -> str:
    """Formats a duration with only its two largest units, such as `1h30m`."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def run_time(seconds: float) -> str:
    """Like `rough`, but in milliseconds for a short job."""
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f}ms" if seconds < 0.9995 else rough(seconds)


def unit_phrase(window: float | None, *, slots: bool) -> str:
    """Returns what follows a limit's max, with a space before it. It is empty if the limit is not known."""
    return " at once" if slots else f" per {exact(window)}" if window else ""


def typed_count(typed: str) -> int | None:
    """Returns the whole number that the text stands for, or None if it is anything else or could be misread."""
    text = typed.strip()
    return int(re.sub("[, _]", "", text)) if _WHOLE_NUMBER.fullmatch(text) else None
