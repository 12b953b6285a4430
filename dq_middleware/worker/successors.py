"""Hands a lock from one short job to the next without waiting for Redis.

While a job runs, the next job in its line (its successor) is claimed with a lease of its own. The successor is kept
here until the running job has ended.
"""

import threading
import time
from collections.abc import Sequence

from ..core.kinds import LOCK
from ..core.rules import Settlement, decode_rules
from ..store.replies import Claim


class Successors:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By the claim token of a running job: its successor and when that was requested, or None until it has one.
        self._by_running: dict[str, tuple[Claim, float] | None] = {}
        self._holders: dict[str, str] = {}

    def want(self, running: Claim) -> bool:
        """Prepares for the job's successor, and returns True, if a lock is the job's only guard."""
        rule = decode_rules(running.rules)[0] if running.grant and running.grant.taken == ["lease"] else None
        # The successor's `release_after` counts from when it gets its lease, so it must not be short.
        if rule is None or rule.kind != LOCK or 0 < rule.release_after < 10_000_000:
            return False
        with self._lock:
            self._by_running[running.token] = None
            self._holders[running.token] = running.grant.holder if running.grant else ""
        return True

    def is_wanted(self, running: Claim) -> bool:
        return running.token in self._by_running

    def keep(self, successor: Claim, asked_at: float) -> bool:
        """Keeps a successor until the job before it ends. Returns False if that job has already ended."""
        with self._lock:
            if is_running := successor.follows in self._by_running:
                self._by_running[successor.follows] = successor, asked_at
        return is_running

    def hand_on(self, token: str, release: Sequence[Settlement]) -> Claim | None:
        """Returns the job's successor, if it has one and `release` frees the job's lock."""
        if token not in self._holders or len(release) != 1 or f'"{self._holders.get(token)}"' not in release[0]:
            return None
        return self.drop(token)

    def drop(self, token: str) -> Claim | None:
        """Stops looking for a successor to the job. Returns the successor that it had, if any."""
        with self._lock:
            self._holders.pop(token, None)
            kept = self._by_running.pop(token, None)
        return kept[0] if kept else None

    def take_back(self, older_than: float) -> list[Claim]:
        """Removes and returns the successors that have waited too long for the job before them to end."""
        with self._lock:
            since = time.monotonic() - older_than
            late = {token: kept[0] for token, kept in self._by_running.items() if kept and kept[1] <= since}
            self._by_running.update(dict.fromkeys(late))
        return list(late.values())
