"""How long this process's woken jobs take, which decides how it calls Redis for more."""

# While jobs are shorter than this, a call costs about as much as a job does. It includes waiting for the GIL.
_SHORT_SECONDS = 0.008
# Between these, handing a lock over takes a good part of a job's time, and a job lasts long enough to prepare for it.
_BRIEF_SECONDS = (0.003, 0.03)
_AHEAD_PER_THREAD, _MOST_AHEAD = 3, 24
# While a rate limit lets short jobs go a few at a time, its room gathers for this long between calls.
_GATHER_SECONDS = 0.008


class Pace:
    def __init__(self, threads: int, *, is_real_time: bool) -> None:
        """On a clock that a test sets, a job's length says nothing."""
        self.is_short = self.is_brief = False
        self._most_ahead = min(_MOST_AHEAD, _AHEAD_PER_THREAD * threads)
        self._is_real_time = is_real_time
        self._seconds = 1.0

    def note(self, seconds: float) -> None:
        if self._is_real_time:
            self._seconds = mean = (min(self._seconds, 0.1) * 3 + seconds) / 4
            self.is_short, self.is_brief = mean < _SHORT_SECONDS, _BRIEF_SECONDS[0] <= mean < _BRIEF_SECONDS[1]

    @property
    def ahead(self) -> int:
        """How many jobs to claim beyond the free threads."""
        return self._most_ahead * self.is_short

    def next_call(self, claims: int, seconds_until_due: float) -> float:
        is_trickle = self.is_short and claims > 1 and seconds_until_due > 0
        return max(seconds_until_due, _GATHER_SECONDS * is_trickle)
