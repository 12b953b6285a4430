"""Describes how long a job from the waiting room has waited, and for which guard."""

from collections.abc import Sequence

from ..core.built_in import BoundGuard
from ..core.events import WaitEnded
from ..core.keys import readable_key
from ..core.rules import decode_rules
from .delivery import Delivery


def ended_wait(delivery: Delivery, seconds: float, guards: Sequence[BoundGuard]) -> WaitEnded:
    """Builds the `WaitEnded` event for a job.

    `guards` are the job's listed guards. Those that apply to it are in the same order as the rules that it waited with.
    """
    seconds = min(seconds, delivery.seconds_since_return)
    for position, rule in enumerate(decode_rules(delivery.stored_rules)):
        if rule.resource == delivery.last_line:
            # The key functions are called again only if the kind alone does not tell which guard it was.
            if sum(guard.rule.kind == rule.kind for guard in guards) > 1:
                guards = [guard for guard in guards if guard.applies_to(delivery.job)]
            # A guard that was applied through its `handle`, or that a deploy has removed, is not in `guards`.
            fitting = (guard for guard in [*guards[position:], *guards] if guard.rule.kind == rule.kind)
            layer = next((guard.name for guard in fitting), None)
            return WaitEnded(delivery.subject, seconds, layer, readable_key(rule.key))
    return WaitEnded(delivery.subject, seconds, None, None)
