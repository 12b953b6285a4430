"""Removes what a viewer must not see from `Control`'s records, and truncates long values, before a page gets them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from itertools import islice, takewhile
from typing import Any

from ..core.failure_text import error_type, without_passwords

MASK = "***"

_SECRET_NAME = r"(?:passw(?:or)?d|passphrase|secret(?:[_-]?key)?|api[_-]?key|token|authorization)"
_IS_SECRET = re.compile(rf"{_SECRET_NAME}$|passw(?:or)?d", re.IGNORECASE)
# Matches a secret in a URL's query, a function call or JSON. A long key shows its quotes percent-encoded.
_SECRET_VALUE = re.compile(
    rf"""({_SECRET_NAME}(?:=|(?:["']|%22): ?))(?:"(?:\\.|[^"\\])*"?|'[^']*'?|[^\s&,;)}}]+)""", re.IGNORECASE
)
# A value in a key or in a tenant's name has no quotes to show where it ends.
_SECRET_IN_NAME = re.compile(rf"({_SECRET_NAME}=).*", re.IGNORECASE | re.DOTALL)
# Stored jobs and logs may have a default `Deduplicate` key that spells out all the arguments.
_ARGUMENTS_IN_KEY = re.compile(r'(?:\{"|%7B%22).*', re.DOTALL)

_LONGEST_VALUE, _LONGEST_ARGUMENTS, _MOST_ITEMS, _DEEPEST = 2000, 20_000, 100, 10
# Python refuses to write out a very long integer.
_LONGEST_NUMBER_BITS = 1000


class Masked(str):
    """Text from which a part was removed. A masked key is not a real key, so it gets no link and no button."""


class _CutList(list[Any]):
    """A list that is already truncated. Truncating it again would report a wrong number of omitted items."""


class _CutDict(dict[str, Any]):
    pass


def redacted(value: Any, *, with_arguments: bool, field: str = "") -> Any:
    if field in ("args", "kwargs"):
        return _cut_once(value) if with_arguments else None
    if isinstance(value, str):
        return _text(value, field, with_arguments)
    if isinstance(value, list):
        return [redacted(item, with_arguments=with_arguments, field=field) for item in value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    texts = ((name, each) for name, each in vars(value).items() if each and not isinstance(each, int | float))
    changed = {name: redacted(each, with_arguments=with_arguments, field=name) for name, each in texts}
    return replace(value, **changed)


def _cut_once(arguments: Any) -> Any:
    if isinstance(arguments, _CutList | _CutDict):
        return arguments
    cut = _Cutter().cut(arguments, 0)
    return _CutDict(cut) if isinstance(cut, dict) else _CutList(cut)


def _text(text: str, field: str, with_arguments: bool) -> str | None:
    shown = _without_secrets(text)
    if field in ("key", "tenant", "name", "job_set", "subject"):
        shown = _SECRET_IN_NAME.sub(rf"\1{MASK}", shown)
    if not with_arguments:
        if field == "traceback":
            return None
        if field in ("error", "latest_error", "cause"):
            return error_type(shown)
        if field in ("key", "subject"):
            shown = _ARGUMENTS_IN_KEY.sub(MASK, shown)
    return text if shown == text else Masked(shown)


def _without_secrets(text: str) -> str:
    return _SECRET_VALUE.sub(rf"\1{MASK}", without_passwords(text)) if ":" in text or "=" in text else text


class _Cutter:
    """Converts whatever the app's encoder has decoded to JSON data of a limited size."""

    def __init__(self) -> None:
        self._left = _LONGEST_ARGUMENTS

    def cut(self, value: Any, depth: int) -> Any:
        self._left -= 10
        if isinstance(value, float | None) or (isinstance(value, int) and value.bit_length() < _LONGEST_NUMBER_BITS):
            return value
        if isinstance(value, Mapping | list | tuple | set) and depth > _DEEPEST:
            return "…"
        if isinstance(value, Mapping):
            items = self._some(value.items(), depth)
            kept = {self._text(name): MASK if is_secret(name) else self.cut(each, depth + 1) for name, each in items}
            return kept | ({"…": f"{len(value) - len(kept):,} more"} if len(kept) < len(value) else {})
        if isinstance(value, list | tuple | set):
            listed = [self.cut(each, depth + 1) for each in self._some(value, depth)]
            return [*listed, f"… {len(value) - len(listed):,} more"] if len(listed) < len(value) else listed
        return self._text(value)

    def _some(self, items: Iterable[Any], depth: int) -> Iterable[Any]:
        """Yields items until the size budget is spent. At the top level it goes on, so one argument hides no other."""
        return takewhile(lambda _: self._left > 0 or depth == 0, islice(items, _MOST_ITEMS))

    def _text(self, value: object) -> str:
        is_huge = isinstance(value, int) and value.bit_length() >= _LONGEST_NUMBER_BITS
        text = value if isinstance(value, str) else "(a huge number)" if is_huge else repr(value)
        longest = max(100, min(_LONGEST_VALUE, self._left))
        # Mask a longer piece first, since a password that is cut in two would not be recognised.
        shown = _without_secrets(text[: longest + _LONGEST_VALUE])
        self._left -= min(len(shown), longest)
        return shown if len(text) <= longest else f"{shown[:longest]}… (cut short, of {len(text):,} characters)"


def is_secret(name: object) -> bool:
    return isinstance(name, str) and bool(_IS_SECRET.search(name[-100:]))


def named_arguments(
    args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None, parameters: Sequence[str]
) -> list[tuple[str, Any]]:
    """Pairs already redacted arguments with their names. The name is empty if it is not known."""
    names = parameters if len(args or ()) <= len(parameters) else ()
    positional = [(names[place] if names else "", value) for place, value in enumerate(args or ())]
    hidden = [(name, MASK if is_secret(name) else value) for name, value in positional]
    return hidden + list((kwargs or {}).items())
