"""Spans of time as operators write and read them: `90s`, `1h30m`."""

import re

import typer

from ..core.values import seconds_of

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?)([dhms])", re.ASCII)


def parse(text: str) -> float:
    if len(text) > 40 or not text or _PART.sub("", text):
        raise typer.BadParameter("write a time with its unit, such as 90s, 15m, 1h30m or 2d")
    try:
        return seconds_of(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)), "the time")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def exact(seconds: float) -> str:
    """For a window, so that it can be typed back."""
    unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:f}".rstrip("0").rstrip(".") + unit


def rough(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
