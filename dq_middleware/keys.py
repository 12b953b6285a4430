"""Turns a layer's `key` and a job into the text that names a limit."""

import hashlib
import json
import re
from collections.abc import Callable, Collection
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

from pydantic_core import to_jsonable_python

from .errors import InvalidJobError
from .job import Job
from .values import check_function

Key: TypeAlias = str | Callable[[Job], str] | None

LONGEST_KEY = 200

_FORMATTER = Formatter()
_SAFE_PUNCTUATION = ":/@=,+()[]!$&';<>^`#"
_STORED_AS_IS = re.compile(rf"[\w.~{re.escape(_SAFE_PUNCTUATION)}-]{{1,{LONGEST_KEY}}}", re.ASCII)
_FIELD = re.compile(r"(\w*)(?:\.\w+|\[[^]]+\])*")
_PLAIN_WORD = re.compile(r"[\w.@-]+")
_READS_AS_OTHER_VALUE = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?|true|false|null|NaN|-?Infinity")


def stored_key(key: str) -> str:
    """The key as Redis has it: percent-encoded, so it is plain text in JSON and in the scripts' records."""
    if _STORED_AS_IS.fullmatch(key):
        return key
    encoded = quote(key, safe=_SAFE_PUNCTUATION, errors="surrogatepass")
    if len(encoded) <= LONGEST_KEY:
        return encoded
    # Encoding never gives "%%", so no short key can equal a hashed one.
    return f"{encoded[:60]}%%{hashlib.blake2b(encoded.encode(), digest_size=16).hexdigest()}"


def readable_key(stored: str) -> str:
    """Undoes `stored_key`. A hashed key stays as it is."""
    return stored if "%%" in stored else unquote(stored, errors="surrogatepass")


def key_maker(key: Key, parameters: Collection[str] | None) -> str | Callable[[Job], str]:
    """Gives the stored key, or a function of the job if it differs by job.

    Text is a template over `parameters`, or literal if that is None.
    """
    if callable(key):
        check_function(key, "key", "job -> str")
        return lambda job: _from_callable(key, job)
    if not isinstance(key, str) or not key:
        raise ValueError(f"key must be text that is not empty, or a callable `job -> str`, not {key!r}")
    if parameters is None:
        return stored_key(key)
    pieces, ending = _parse_template(key, parameters)
    if not pieces:
        return stored_key(ending)
    return lambda job: _from_template(key, pieces, ending, job)


def arguments_key(job: Job) -> str:
    """A key for the actor and all its arguments."""
    try:
        return stored_key(f"{job.name}:{_as_json(job.arguments)}")
    except ValueError as error:
        raise InvalidJobError(f"The arguments of {job.name!r} cannot be made into a key: {error}") from error


def _from_callable(function: Callable[[Job], str], job: Job) -> str:
    try:
        key = function(job)
    except Exception as error:
        raise InvalidJobError(f"A key callable of {job.name!r} raised {error!r}") from error
    if not isinstance(key, str) or not key:
        raise InvalidJobError(f"A key callable of {job.name!r} must return text that is not empty, not {key!r}")
    return stored_key(key)


def _parse_template(template: str, parameters: Collection[str]) -> tuple[list[tuple[str, str]], str]:
    """Gives each field with the text before it, and the text after the last."""
    try:
        parsed = list(_FORMATTER.parse(template))
    except ValueError as error:
        raise ValueError(f"key {template!r} is not a template ({error}); double a literal brace") from None
    pieces, text = [], ""
    for literal, field, format_spec, conversion in parsed:
        text += literal
        if field is None:
            continue
        if format_spec or conversion:
            raise ValueError(f"key {template!r} formats a field, which can merge keys; use a callable key")
        if not (path := _FIELD.fullmatch(field)):
            raise ValueError(
                f"key {template!r} is not a template; write {{name}}, {{name.attribute}} or {{name[item]}}"
            )
        if path[1] not in parameters:
            known = ", ".join(parameters) or "none"
            raise ValueError(f"key {template!r} names {field!r}, which is not a parameter (it has: {known})")
        pieces.append((text, field))
        text = ""
    return pieces, text


def _from_template(template: str, pieces: list[tuple[str, str]], ending: str, job: Job) -> str:
    arguments, key, value = job.arguments, "", None
    try:
        for text, field in pieces:
            if value is not None:
                # Brackets show where a value ends if the text after it does not.
                key += f"({value})" if text[:1] in value else value
            key += text
            value = _as_text(arguments[field] if field in arguments else _FORMATTER.get_field(field, (), arguments)[0])
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise InvalidJobError(f"Key {template!r} of {job.name!r} does not fit the arguments: {error!r}") from error
    return stored_key(f"{key}{value}{ending}")


def _as_text(value: object) -> str:
    """Plain words and numbers stand bare. The rest is JSON, so that "7" and 7 differ."""
    if type(value) is int:
        return str(value)
    value = _normalised(value)
    if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) and not _READS_AS_OTHER_VALUE.fullmatch(value):
        return value
    return _as_json(value)


def _as_json(value: object) -> str:
    return json.dumps(_normalised(value), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _normalised(value: object) -> Any:
    """The value as JSON data, the same for equal values and on both sides of the broker."""
    if isinstance(value, Enum):
        return _normalised(value.value)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, dict):
        return {name if isinstance(name, str) else _as_text(name): _normalised(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalised(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_normalised, value), key=_as_json)
    if is_dataclass(value):
        return {field.name: _normalised(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return _normalised(to_jsonable_python(value, bytes_mode="hex"))
