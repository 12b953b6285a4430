"""How fast a backlog has lately shrunk. No limit tells that for locks and slots: it depends on the jobs."""

import threading
from collections import deque

from ..control import Limit

_WINDOW_SECONDS, _SHORTEST_SECONDS = 60, 3
_MOST_LIMITS = 200


class Trends:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._samples: dict[object, deque[tuple[float, int]]] = {}

    def jobs_per_second(self, limit: Limit, read_at: float) -> float | None:
        """Records this reading too. The pace is negative if the backlog grows, and None if it is too soon to say."""
        name = limit.kind, limit.key, limit.window
        with self._lock:
            self._samples[name] = samples = self._samples.pop(name, deque())
            if len(self._samples) > _MOST_LIMITS:
                del self._samples[next(iter(self._samples))]
            if not samples or read_at > samples[-1][0]:
                samples.append((read_at, limit.waiting))
            while samples[0][0] < read_at - _WINDOW_SECONDS:
                samples.popleft()
            (began_at, before), (ended_at, after) = samples[0], samples[-1]
        return (before - after) / (ended_at - began_at) if ended_at - began_at >= _SHORTEST_SECONDS else None
