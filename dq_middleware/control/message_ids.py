"""Finds a job by its message id, or by a prefix of that id."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator
from itertools import islice

from ..core.errors import NotFoundError
from ..store.admin import successes
from ..store.admin.directory import Directory
from ..store.ids import job_id, message_id_of
from ..store.logs import SUCCESSES
from ..store.paging import Scan, literal
from .arguments import checked_text

_EXAMPLE_UUID = "00000000-0000-0000-0000-000000000000"
# Redis only compares ids here, so each call can cover more of them than usual.
_IDS_PER_CALL = 1000


def typed_id(text: object) -> str:
    """Normalises an id that a user typed. A UUID is made lower case, and loses the spaces around it."""
    tidied = checked_text(text, "message id").strip().lower()
    return tidied if tidied and (is_uuid(tidied) or is_start_of_uuid(tidied)) else str(text)


def is_uuid(text: str) -> bool:
    return re.sub("[0-9a-f]", "0", text) == _EXAMPLE_UUID


def is_start_of_uuid(text: str) -> bool:
    return _EXAMPLE_UUID[:-1].startswith(re.sub("[0-9a-f]", "0", text))


def completed(directory: Directory, start: str, logs: Iterable[str], *, is_live: bool) -> str | None:
    """Returns the only id with this prefix, or None. `is_live` also searches the jobs that wait or hold a lock."""
    found = list(islice(starting_with(directory, start, logs, is_live=is_live), 2))
    if len(found) > 1:
        examples = " and ".join(map(repr, sorted(found)))
        raise NotFoundError(f"Several jobs have an id that begins with {start!r}, such as {examples}. Give more.")
    return found.pop() if found else None


def starting_with(directory: Directory, start: str, logs: Iterable[str], *, is_live: bool) -> Iterator[str]:
    seen: set[str] = set()
    for job in _candidates(directory, start, list(logs), is_live):
        if (message_id := message_id_of(job)).startswith(start) and message_id not in seen:
            seen.add(message_id)
            yield message_id


def _candidates(directory: Directory, start: str, logs: list[str], is_live: bool) -> Iterator[str]:
    names = [f"log-order:{log}" for log in logs if log != SUCCESSES] + (["jobs"] if is_live else [])
    beginning = job_id(start)
    if is_start_of_uuid(start):
        digits = start.replace("-", "")
        # A base64 character needs six bits, so a last character with fewer known bits is left out.
        beginning = urlsafe_b64encode(bytes.fromhex(digits.ljust(32, "0")))[: len(digits) * 4 // 6].decode()
    for name in names:
        yield from (job for job, _ in Scan(directory.connection, name, f"{literal(beginning)}*", page=_IDS_PER_CALL))
    if SUCCESSES in logs:
        yield from successes.ids_starting_with(directory, beginning)
    if is_live:
        leases = Scan(directory.connection, "leases", f"* {literal(beginning)}*", page=_IDS_PER_CALL)
        yield from (member.split(" ")[3] for member, _ in leases)
