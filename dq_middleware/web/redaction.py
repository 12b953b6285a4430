"""Removes what a viewer must not see from `Control`'s records, and truncates long values, before a page gets them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import is_dataclass, replace
from functools import partial
from itertools import islice, takewhile
from typing import Any

from ..core.failure_text import error_type
from ..core.masking import MASK, field_without_secrets, without_secrets
from ..core.secret_names import is_secret_field, is_secret_item, is_secret_position

# The fields whose text comes from a job's own code, which often repeats the arguments.
_ERRORS, _WRITTEN_BY_JOBS = ("error", "latest_error", "cause"), ("traceback", "snooze_reason")
# Stored jobs and logs may have a default `Deduplicate` key that spells out all the arguments.
_ARGUMENTS_IN_KEY = re.compile(r'(?:\{"|%7B%22).*', re.DOTALL)
# An action's subject lists its filters, and nothing shows where the text of the filter `error` ends. So only a number
# or an exception's name at the very end is taken for another filter.
_ERROR_FILTER = re.compile(
    r"((?:^|, )error )(?!type [A-Z]\w*(?:$|, (?:actor|error|message ids|older than|newer than) )).*?"
    r"((?:, (?:error type [A-Z]\w*|(?:older|newer) than \d[\d.:dhms ]*)){0,3})$",
    re.DOTALL,
)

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
    """Returns a copy for a viewer. `field` is the name of the record's field that has the value."""
    if field in ("args", "kwargs"):
        return _cut_once(value) if with_arguments else None
    if isinstance(value, str):
        return _text(value, field, with_arguments)
    part = partial(redacted, with_arguments=with_arguments, field=field)
    if is_dataclass(value) and not isinstance(value, type):
        texts = ((name, each) for name, each in vars(value).items() if each and not isinstance(each, int | float))
        return replace(value, **{name: part(each, field=name) for name, each in texts})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(part(each, field=name) for name, each in zip(value._fields, value, strict=True)))
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(map(part, value))
    if isinstance(value, dict):
        # A copy keeps the behaviour of a `Counter` or a `defaultdict`.
        shown = copy(value)
        shown.clear()
        for name, each in value.items():
            shown[part(name, field="key")] = part(each, field=name if name in _ERRORS + _WRITTEN_BY_JOBS else field)
        return shown
    return value


def _cut_once(arguments: Any) -> Any:
    if isinstance(arguments, _CutList | _CutDict):
        return arguments
    cut = _Cutter().cut(arguments, 0)
    return _CutDict(cut) if isinstance(cut, dict) else _CutList(cut)


def _text(text: str, field: str, with_arguments: bool) -> str | None:
    shown = field_without_secrets(field, text)
    if not with_arguments:
        if field in _WRITTEN_BY_JOBS:
            return None
        if field in _ERRORS:
            return error_type(shown)
        if field == "subject":
            shown = _ERROR_FILTER.sub(rf"\1{MASK}\2", shown)
        if field in ("key", "subject"):
            shown = _ARGUMENTS_IN_KEY.sub(MASK, shown)
    return text if shown == text else Masked(shown)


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
            kept = {
                self._text(name): MASK if is_secret_field(value, name) else self.cut(each, depth + 1)
                for name, each in items
            }
            return kept | ({"…": f"{len(value) - len(kept):,} more"} if len(kept) < len(value) else {})
        if isinstance(value, list | tuple | set):
            # The top level has the positional arguments, and two of those are not a name and its value.
            listed = [
                MASK if depth > 0 and is_secret_item(value, place) else self.cut(each, depth + 1)
                for place, each in enumerate(self._some(value, depth))
            ]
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
        shown = without_secrets(text[: longest + _LONGEST_VALUE])
        self._left -= min(len(shown), longest)
        return shown if len(text) <= longest else f"{shown[:longest]}… (cut short, of {len(text):,} characters)"


def named_arguments(
    args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None, parameters: Sequence[str]
) -> list[tuple[str, Any]]:
    """Pairs already redacted arguments with their names. The name is empty if it is not known."""
    names = parameters if len(args or ()) <= len(parameters) else ()
    positional = [
        (names[place] if names else "", MASK if is_secret_position(parameters, place, value) else value)
        for place, value in enumerate(args or ())
    ]
    return positional + list((kwargs or {}).items())
