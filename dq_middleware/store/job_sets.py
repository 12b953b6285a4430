"""The calls that open and close a job set, and that count a member which ends outside the waiting room."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, TypeAlias
from urllib.parse import quote, unquote

from dramatiq import Message
from dramatiq.common import q_name

from ..core.message_options import PROGRESS_KEYWORD
from ..core.outcome import FinalState
from ..core.progress import JobSetProgress
from .connection import Connection
from .ids import actor_id, job_id, queue_id
from .operations import Store
from .payload import pack

#: How a set's `with` block stands.
BlockState: TypeAlias = Literal["open", "closed", "abandoned"]


def stored_name(name: str) -> str:
    return quote(name, safe=":", errors="surrogatepass")


def readable_name(stored: str) -> str:
    return unquote(stored, errors="surrogatepass")


def progress_from(row: dict[str, Any]) -> JobSetProgress:
    return replace(JobSetProgress(**row), name=readable_name(row["name"]))


def with_progress(on_finish: Message[Any], final_progress: str, timestamp: int) -> Message[Any]:
    """Returns the message as it is to be sent. Its `max_age` counts from `timestamp`."""
    progress = asdict(progress_from(json.loads(final_progress)))
    message = on_finish.copy(message_timestamp=timestamp)
    if keyword := message.options.pop(PROGRESS_KEYWORD, None):
        return message.copy(kwargs=message.kwargs | {keyword: progress})
    return message.copy(args=(*message.args, progress))


def open_set(store: Store, name: str, on_finish: Message[Any] | None, span: float, kept_for: float) -> str | None:
    """Opens a set and returns its id, or None if a set of that name has not finished."""
    # Each member pays for its bytes twice.
    id = secrets.token_urlsafe(6)
    fields: dict[str, Any] = {"on_finish": b"", "on_finish_id": "", "on_finish_route": "", "names": []}
    if on_finish is not None:
        # Several sets may be given the same message.
        job, queue, actor = f"{job_id(on_finish.message_id)}+{id}", q_name(on_finish.queue_name), on_finish.actor_name
        store.brokers.refresh_if_due()
        fields.update(
            on_finish=pack(on_finish.encode(), job), on_finish_id=job, on_finish_route=store.route(queue, actor)
        )
        fields["names"] = map(json.dumps, [(queue_id(queue), queue), (actor_id(actor), actor)])
    verdict = store.connection.run(
        "worker/open_set", id=id, name=stored_name(name), span=span, kept_for=kept_for, **fields
    )
    if verdict == b"same id":
        return open_set(store, name, on_finish, span, kept_for)
    return id if verdict == b"opened" else None


def keep_set(connection: Connection, id: str, state: BlockState) -> None:
    connection.run("worker/keep_set", id=id, state=state)


def end_members(connection: Connection, members: Sequence[tuple[str, str, FinalState]]) -> None:
    """Each member is given as its set's id, its message id, and how it has ended."""
    rows = [(set_id, job_id(message_id), state) for set_id, message_id, state in members]
    connection.run("worker/end_members", members=rows)
