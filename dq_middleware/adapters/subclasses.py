"""Takes over a send underneath the `enqueue` of a broker's subclass, where the subclass calls its base class."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from dramatiq import Broker, Message

Enqueue = Callable[..., Message[Any]]
#: Takes the base class's `enqueue`, the message and the delay.
TakeOver = Callable[[Enqueue, Message[Any], int | None], Message[Any]]


def take_over_base_enqueue(broker: Broker, take_over: TakeOver) -> bool:
    """Sends the calls of the base class's `enqueue` to `take_over`. Returns False if no subclass overrides it."""
    owners = [each for each in type(broker).__mro__ if "enqueue" in vars(each)]
    bases = [each for each in owners if issubclass(each, Broker) and each is not Broker]
    if not bases or bases[-1] is owners[0]:
        return False
    # The class itself is changed, since a subclass may name it in place of `super()`.
    base: Any = bases[-1]
    if not hasattr(base.enqueue, "dq_can_be_taken_over"):
        base.enqueue = _with_take_over(base.enqueue)
    vars(broker)["dq_take_over"] = take_over
    return True


def _with_take_over(original: Enqueue) -> Enqueue:
    @wraps(original)
    def enqueue(self: Broker, message: Message[Any], *args: Any, **options: Any) -> Message[Any]:
        take_over: TakeOver | None = vars(self).get("dq_take_over")
        if take_over is None or args:
            return original(self, message, *args, **options)
        delay = options.pop("delay", None)
        return take_over(partial(original, self, **options), message, delay)

    vars(enqueue)["dq_can_be_taken_over"] = True
    return enqueue
