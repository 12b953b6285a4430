"""What workers record of their app, so that an operator's change can be checked without importing it."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from ..core.settings import DEFAULT_HISTORY, DEFAULT_HISTORY_TTL


class GuardOutline(NamedTuple):
    layer: str
    #: The start of its resource: its kind's letter, and any window.
    variant: str
    #: As the layer has it, so it may be a template. None if a function or the arguments give it.
    key: str | None


class ActorOutline(NamedTuple):
    queue: str
    guards: Sequence[GuardOutline]
    #: Whether it has more layers, which are built for each job.
    is_dynamic: bool
    #: The adapter's `kind`. Apps on different brokers can share a namespace.
    broker: str = ""
    #: Its fixed layers as they are written, the outermost first.
    layers: Sequence[str] = ()
    parameters: Sequence[str] = ()

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        queue, guards, *others = json.loads(text)[: len(cls._fields)]
        return cls(queue, [GuardOutline(*guard[:3]) for guard in guards], *others)


class WorkerSettings(NamedTuple):
    #: The Redis broker's own, and whether that broker is on the Redis that has the waiting room.
    broker_namespace: str | None = None
    is_broker_here: bool = False
    history: int = DEFAULT_HISTORY
    history_ttl: float = DEFAULT_HISTORY_TTL

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*json.loads(text)[: len(cls._fields)])
