"""Tracks how long this process's woken jobs take, which decides how the process asks Redis for more jobs."""

# For jobs shorter than this, a call to Redis costs about as much as a job. The time includes waiting for the GIL.
_SHORT_SECONDS = 0.008
# For jobs between these lengths, handing over a lock takes much of a job's time, and a job lasts long enough to prepare
# the handover.
_BRIEF_SECONDS = (0.003, 0.03)
_AHEAD_PER_THREAD, _MOST_AHEAD = 3, 24
# While a rate limit lets short jobs start a few at a time, calls are this far apart so that capacity builds up.
_GATHER_SECONDS = 0.008


class Pace:
    def __init__(self, threads: int) -> None:
        self.is_short = self.is_brief = False
        self._most_ahead = min(_MOST_AHEAD, _AHEAD_PER_THREAD * threads)
        self._seconds = 1.0

    def note(self, seconds: float) -> None:
        self._seconds = mean = (min(self._seconds, 0.1) * 3 + seconds) / 4
        self.is_short, self.is_brief = mean < _SHORT_SECONDS, _BRIEF_SECONDS[0] <= mean < _BRIEF_SECONDS[1]

    @property
    def ahead(self) -> int:
        """How many jobs to claim beyond the free threads."""
        return self._most_ahead if self.is_short else 0

    def next_call(self, claims: int, seconds_until_due: float) -> float:
        is_trickle = self.is_short and claims > 1 and seconds_until_due > 0
        return max(seconds_until_due, _GATHER_SECONDS if is_trickle else 0)
