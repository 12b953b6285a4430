"""Tracks how long this process's jobs take. Only for short jobs does it pay to share a call to Redis."""

import time

#: A job's time includes waiting for the GIL.
SHORT_SECONDS = 0.008
#: Stands for all the jobs from the waiting room, whose actors are not known before they are claimed.
WOKEN = ""

# For jobs between these lengths, handing over a lock takes much of a job's time, and a job lasts long enough to prepare
# the handover.
_BRIEF_SECONDS = (0.003, 0.03)
# How many jobs to claim beyond the free threads: for each thread, and at most. Jobs that are claimed ahead hold up a
# more urgent job, so the higher numbers are only for while jobs end less than `_TINY_SECONDS` apart.
_AHEAD, _FAR_AHEAD = (3, 24), (8, 64)
_TINY_SECONDS = 0.0005
# While a rate limit lets short jobs start a few at a time, calls are this far apart so that capacity builds up.
_GATHER_SECONDS = 0.002
# Old times weigh no more than this, so that a few short jobs are enough to make an actor short again.
_LONGEST_REMEMBERED = 0.1


class Pace:
    def __init__(self, threads: int) -> None:
        self._ahead, self._far_ahead = (min(most, each * threads) for each, most in (_AHEAD, _FAR_AHEAD))
        self._means: dict[str, float] = {}
        self._seconds_between_woken, self._woken_ended_at = SHORT_SECONDS, 0.0

    def note(self, actor: str, seconds: float) -> None:
        self._means[actor] = (min(self._means.get(actor, _LONGEST_REMEMBERED), _LONGEST_REMEMBERED) * 3 + seconds) / 4

    def note_woken(self, seconds: float) -> None:
        self.note(WOKEN, seconds)
        earlier, self._woken_ended_at = self._woken_ended_at, time.monotonic()
        gap = min(self._woken_ended_at - earlier, SHORT_SECONDS)
        self._seconds_between_woken += (gap - self._seconds_between_woken) / 64

    def is_short(self, actor: str) -> bool:
        return self._means.get(actor, _LONGEST_REMEMBERED) < SHORT_SECONDS

    def is_brief(self, actor: str) -> bool:
        return _BRIEF_SECONDS[0] <= self._means.get(actor, _LONGEST_REMEMBERED) < _BRIEF_SECONDS[1]

    @property
    def ahead(self) -> int:
        """How many jobs to claim beyond the free threads."""
        if not self.is_short(WOKEN):
            return 0
        return self._far_ahead if self._seconds_between_woken < _TINY_SECONDS else self._ahead

    def next_call(self, claims: int, seconds_until_due: float) -> float:
        is_trickle = claims > 1 and seconds_until_due > 0 and self.is_short(WOKEN)
        return max(seconds_until_due, _GATHER_SECONDS if is_trickle else 0)
