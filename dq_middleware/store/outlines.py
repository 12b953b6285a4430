"""What workers record about their app, so that an operator's change can be checked without importing the app."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from ..core.settings import DEFAULT_HISTORY, DEFAULT_HISTORY_TTL


class GuardOutline(NamedTuple):
    layer: str
    #: The start of the guard's resource: the letter of its kind, and its window if it has one.
    variant: str
    #: The key as it is written in the layer, so it may be a template. None if it comes from a function, or from all the
    #: arguments.
    key: str | None
    #: The `max` and the `cost` of the guard's rule. Each is 0 if a function gives it, or if the guard has none.
    max: int = 0
    cost: int = 0


class ActorOutline(NamedTuple):
    queue: str
    guards: Sequence[GuardOutline]
    #: Whether the actor has further layers, which are built for each job.
    is_dynamic: bool
    #: The adapter's `kind`. Apps on different brokers can share a namespace.
    broker: str = ""
    #: The actor's fixed layers as they are written, the outermost first.
    layers: Sequence[str] = ()
    parameters: Sequence[str] = ()

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        queue, guards, *others = json.loads(text)[: len(cls._fields)]
        return cls(queue, [GuardOutline(*guard[: len(GuardOutline._fields)]) for guard in guards], *others)


class WorkerSettings(NamedTuple):
    #: The Redis broker's own namespace, and whether that broker uses the same Redis as the waiting room.
    broker_namespace: str | None = None
    is_broker_here: bool = False
    history: int = DEFAULT_HISTORY
    history_ttl: float = DEFAULT_HISTORY_TTL

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*json.loads(text)[: len(cls._fields)])
