"""Registers each kind of guard. A kind's Lua code is `store/lua/guards/NAME.lua`, and its layers are in `layers/`."""

from typing import NamedTuple


class Kind(NamedTuple):
    #: The name that `dqm` shows.
    name: str
    #: Whether it counts starts in a window of time. Each length of window has its own count.
    has_window: bool = False
    #: Whether its leases keep other jobs out. If so, a holder gets a fence, is listed, and is told if it loses a lease.
    is_exclusive: bool = False
    #: Whether it also acts when a job is sent (execution/announcing.py). If so, its default key is made from the
    #: job's arguments, and not only from the actor's name.
    acts_at_send: bool = False
    #: Whether its key often differs per job. If so, it moves a job to a separate lane only after it has refused that
    #: job (room.lua).
    is_often_per_job: bool = False


#: The kinds by their letter. A letter is stored in Redis, so it must never change. `a` and `h` are reserved.
KINDS: dict[str, Kind] = {}


def _register(letter: str, kind: Kind) -> str:
    KINDS[letter] = kind
    return letter


RATE = _register("r", Kind("rate", has_window=True))
LOCK = _register("l", Kind("lock", is_exclusive=True, is_often_per_job=True))
SLOTS = _register("c", Kind("slots", is_exclusive=True))
THROTTLE = _register("t", Kind("throttle"))
DEBOUNCE = _register("d", Kind("debounce", acts_at_send=True, is_often_per_job=True))
DEDUPLICATE = _register("u", Kind("deduplicate", acts_at_send=True))
