"""The form in which the log of successes (successes.lua) has a job, and how many jobs it keeps."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

from ..core.events import Subject
from .ids import job_id

# Most jobs succeed, and a line takes far less memory than the record of a failure.
_TIMES_THE_HISTORY = 10
# A search for one job reads the whole log.
_MOST_KEPT = 500_000

_UUIDS = re.compile(r"(?:[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12} )*")

#: A job, when it ended, the seconds for which it ran, and its tenant. It is a plain tuple, which is quick to build.
Completion: TypeAlias = tuple[Subject, int, float, str]


class Success(NamedTuple):
    id: str
    #: When the job ended, on Redis's clock, and how long its function ran. Both are in microseconds.
    ended_at: int
    run_time: int
    route: str
    #: In its stored form.
    tenant: str

    @classmethod
    def decode(cls, line: str) -> Self:
        id, ended_at, run_time, route, tenant = line.split(" ")
        return cls(id, int(ended_at), int(run_time), route, tenant)


def encode_page(jobs: Sequence[Completion], route_of: Callable[[str, str], str]) -> str:
    """Returns a line for each job, with the fields of `Success`. `route_of` takes a queue and an actor."""
    ids = job_ids([subject.message_id for subject, _, _, _ in jobs])
    return "".join(
        f"{id} {ended_at} {int(seconds * 1e6)} {route_of(queue, actor)} {tenant}\n"
        for id, ((actor, queue, _), ended_at, seconds, tenant) in zip(ids, jobs, strict=True)
    )


def job_ids(message_ids: Sequence[str]) -> list[str]:
    """Returns what `job_id` gives for each id. If all are UUIDs it converts them at once, which is much quicker."""
    texts = list(map(str, message_ids))
    joined = " ".join(texts) + " "
    if set(map(len, texts)) != {36} or not _UUIDS.fullmatch(joined):
        return list(map(job_id, texts))
    # With two bytes of padding, each id fills 24 characters. Its own are the first 22.
    encoded = urlsafe_b64encode(bytes.fromhex(joined.replace("-", "").replace(" ", "0000"))).decode()
    return [encoded[start : start + 22] for start in range(0, len(encoded), 24)]


def successes_kept(history: int) -> int:
    return min(history * _TIMES_THE_HISTORY, _MOST_KEPT)
