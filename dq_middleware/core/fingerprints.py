"""Short digests of an actor's layers, which change when a deploy changes them and are the same in every process."""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType

from .built_in import BoundGuard, BuiltIn

# How many levels deep a function's helpers and constants are followed.
_DEPTH = 6


def code_of(scheduling: Sequence[BuiltIn], guards: Sequence[BoundGuard], lists_by_job: Sequence[object]) -> str:
    """Returns four characters each for the scheduling layers, for what decides the guards' keys, and for their limits.

    Jobs with another first part are all placed anew, so that part leaves out functions, whose code may differ between
    a sender's Python and a worker's.
    """
    placement = [
        [type(layer).__name__, *(None if callable(value) else value for value in vars(layer).values())]
        for layer in scheduling
    ]
    keys = [(guard.rule.resource, guard.layer._key) for guard in guards]
    limits = [(guard.rule.encode(), guard.layer) for guard in guards]
    return _digest(placement) + _digest([keys, lists_by_job]) + _digest(limits)


def _digest(value: object) -> str:
    text = ascii(_described(value, _DEPTH + 3))
    return urlsafe_b64encode(hashlib.blake2b(text.encode(), digest_size=3).digest()).decode()


def _described(value: object, depth: int) -> object:
    """Returns plain data that describes a value, for hashing.

    A mutable object, such as a cache or a client, is described only by its type.
    """
    # A lazy proxy, as Django and Flask have, would load its object to answer `isinstance`.
    if any("__class__" in vars(base) for base in type(value).__mro__[:-1]):
        return type(value).__name__
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if depth == 0:
        return None
    inner = partial(_described, depth=depth - 1)
    if isinstance(value, tuple) or (isinstance(value, list) and depth > _DEPTH):
        return [*map(inner, value)]
    if isinstance(value, frozenset):
        return sorted(ascii(inner(each)) for each in value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(inner, value.co_consts)]
    if isinstance(value, FunctionType):
        cells = (cell.cell_contents for cell in value.__closure__ or () if not repr(cell).endswith(": empty>"))
        used = (value.__globals__.get(name) for name in _names_in(value.__code__))
        # This package's own helpers change with its version and not with the app's, so their code is left out.
        is_own = (value.__module__ or "").startswith(f"{__name__.partition('.')[0]}.")
        parts = (*cells,) if is_own else (value.__code__, value.__defaults__, *cells, *used)
        return [_described(part, min(depth - 1, _DEPTH)) for part in parts]
    if isinstance(value, MethodType):
        return inner(value.__func__)
    if isinstance(value, partial):
        return inner((value.func, value.args, *sorted(value.keywords.items())))
    if isinstance(value, BuiltIn) and is_dataclass(value):
        return [inner(getattr(value, field.name)) for field in fields(value)]
    # A wrapper, such as `lru_cache`, is described by the function that it wraps.
    wrapped = getattr_static(value, "__wrapped__", None)
    return type(value).__name__ if wrapped is None else inner(wrapped)


def _names_in(code: CodeType) -> list[str]:
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return [*code.co_names, *nested]
