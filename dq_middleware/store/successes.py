"""The form in which the log of successes (successes.lua) has a job, and how many jobs it keeps."""

from typing import NamedTuple, Self

# Most jobs succeed, and a line takes far less memory than the record of a failure.
_TIMES_THE_HISTORY = 10
# A search for one job reads the whole log.
_MOST_KEPT = 500_000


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


def encode_success(id: str, ended_at: int, run_time: int, route: str, tenant: str) -> str:
    """Returns a line of the log. It takes the fields of a `Success`, which would be slow to build for every job."""
    return f"{id} {ended_at} {run_time} {route} {tenant}\n"


def successes_kept(history: int) -> int:
    return min(history * _TIMES_THE_HISTORY, _MOST_KEPT)
