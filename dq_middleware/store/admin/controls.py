"""What operators change: pauses, limits, locks and counters. Keys here are stored keys."""

import json
from collections.abc import Iterable
from contextlib import suppress

from ...core.errors import ConfigurationError
from ...core.keys import readable_key, stored_key
from ...core.rules import microseconds
from ..connection import Connection
from ..ids import actor_id
from ..paging import Scan, batches
from ..replies import decode_flags
from .directory import Directory
from .views import Control

#: Each change reads them all.
MOST_CONTROLS = 250

_NEVER = 9 * 10**15
_CLEARED_A_CALL = 20


def actor_pause(name: str) -> str:
    """This and the next two give a control's field."""
    return f"actor:{actor_id(name)}"


def key_pause(key: str) -> str:
    return f"pause:{key}"


def key_limit(key: str, window: float | None = None, *, slots: bool = False) -> str:
    return f"max:{key}{' slots' if slots else f' {microseconds(window)}' if window else ''}"


def set_control(directory: Directory, field: str, seconds: float | None, by: str, limit: int | None) -> Control:
    """With no `seconds`, it lasts until it is lifted."""
    if _change(directory.connection, field, span=seconds, by=stored_key(by), max=limit) == b"crowded":
        raise ConfigurationError(f"{MOST_CONTROLS} pauses and limits are set already, which is the most; lift one.")
    return _control(directory, field, limit, by, seconds)


def lift_control(connection: Connection, field: str) -> bool:
    """Says whether there was one."""
    return _change(connection, field, lifts=True) == b"changed"


def _change(connection: Connection, field: str, **given: object) -> object:
    arguments = {"lifts": False, "span": None, "by": "", "max": None, **given}
    return connection.run("admin/control", field=field, max_controls=MOST_CONTROLS, **arguments)


def controls_in_force(directory: Directory) -> dict[str, Control]:
    """By field."""
    controls = {}
    for field, text in sorted(Scan(directory.connection, "controls")):
        # Workers set a record aside if it cannot be read.
        with suppress(ValueError, LookupError, TypeError):
            record = json.loads(text)
            if (ends := int(record["until"])) > directory.now:
                ends_in = (ends - directory.now) / 1e6 if ends < _NEVER else None
                controls[field] = _control(directory, field, record.get("max"), readable_key(record["by"]), ends_in)
    return controls


def _control(directory: Directory, field: str, limit: int | None, by: str, ends_in: float | None) -> Control:
    kind, _, subject = field.partition(":")
    subject, _, part = subject.partition(" ")
    return Control(
        kind="limit" if kind == "max" else "pause",
        actor=directory.name(subject) if kind == "actor" else None,
        key=None if kind == "actor" else readable_key(subject),
        window=int(part) / 1e6 if part.isdigit() else None,
        slots=part == "slots",
        max=limit,
        by=by,
        ends_in=ends_in,
    )


def clear(connection: Connection, items: Iterable[str]) -> list[bool]:
    """Each item is a lease's `member`, or a counter's resource. Says which were still there."""
    replies = (connection.run("admin/clear", items=batch) for batch in batches(items, _CLEARED_A_CALL))
    return [was_there for reply in replies for was_there in decode_flags(reply)]
