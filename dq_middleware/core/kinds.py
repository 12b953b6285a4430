"""Registers each kind of guard. Its Lua is `store/lua/guards/NAME.lua`, and its layers are in `layers/`."""

from typing import NamedTuple


class Kind(NamedTuple):
    #: As `dqm` shows it.
    name: str
    #: It counts starts in a window of time, and each window has a count of its own.
    has_window: bool = False
    #: Its leases keep other jobs out. So a holder gets a fence, is listed, and is told if it loses one.
    is_exclusive: bool = False
    #: It has a part in sending a job (execution/announcing.py).
    acts_at_send: bool = False
    #: Its key often differs for each job, so it parts jobs into lanes only once it has refused them (room.lua).
    is_often_per_job: bool = False


#: By the letter that stands for the kind in Redis, and so never changes. `a` and `h` are taken.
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
