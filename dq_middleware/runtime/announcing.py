"""The sender's part of `Deduplicate` and `Debounce`. A worker does it for a sender that could not."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from dramatiq import Message, MessageProxy

from ..errors import ScriptError, StoreError
from ..job import Job, current_job
from ..message_options import COPY, DUPLICATE_OF, SENT, TICKET, UNIQUE_KEY, UNIQUE_UNTIL
from ..rules import DEBOUNCE, DEDUPLICATE, Rule, microseconds
from ..store.ids import job_id, message_id_of
from ..store.operations import settlement
from .app import App
from .internals import seconds_until_too_old
from .plan import Plan

logger = logging.getLogger("dq_middleware")


def forget_announcement(message: Message[Any]) -> bool:
    """For a message that is sent anew. Says whether it had a `Deduplicate` key."""
    for option in (UNIQUE_UNTIL, COPY, TICKET):
        message.options.pop(option, None)
    return message.options.pop(UNIQUE_KEY, None) is not None


def key_release(message: Message[Any] | MessageProxy) -> list[str]:
    """The settlement that frees the message's `Deduplicate` key, if it has one."""
    if (key := message.options.get(UNIQUE_KEY)) is None:
        return []
    rule = Rule(DEDUPLICATE, "s", key, cost=message.options.get(COPY, 0))
    return [settlement(rule.encode(), "ended", job_id(message.message_id))]


def _unannounced_rules(plan: Plan, message: Message[Any], is_new: bool) -> dict[str, Rule]:
    """By kind, the rules that have yet to hear of this message. A retry is nobody's duplicate."""
    options, job = message.options, Job(message, plan.bind)
    is_known = {
        DEDUPLICATE: UNIQUE_KEY in options or ("retries" in options and not is_new),
        DEBOUNCE: TICKET in options,
    }
    if DUPLICATE_OF in options:
        return {}
    return {guard.rule.kind: guard.rule_for(job)[0] for guard in plan.sender_guards if not is_known[guard.rule.kind]}


@contextmanager
def announcing(
    app: App,
    plan: Plan,
    message: Message[Any],
    delay: float = 0,
    *,
    is_new: bool = False,
    received: tuple[int, int] | None = None,
) -> Iterator[bool]:
    """Marks the message in place, and yields whether it did. The block hands it to the broker.

    `is_new` is for a call of `send()`, as against a message that is only on its way. `received` is for a worker.
    """
    had_key = is_new and forget_announcement(message)
    rules = _unannounced_rules(plan, message, is_new)
    if not rules:
        yield False
        return
    if is_new and DEDUPLICATE in rules:
        rules[DEDUPLICATE] = rules[DEDUPLICATE]._replace(cost=message.options[SENT], max=int(had_key))

    def announce(stage: Literal["sending", "sent", "failed"]) -> list[str]:
        encoded, lifetime = map(Rule.encode, rules.values()), seconds_until_too_old(app.broker, message)
        with app.using_store() as store:
            return store.announce(stage, job_id(message.message_id), encoded, delay, lifetime, received)

    while (answer := announce("sending")) == ["busy"]:
        time.sleep(0.005)
    if answer[0] == "duplicate":
        message.options[DUPLICATE_OF] = owner = message_id_of(answer[1])
        _warn_of_own_duplicate(plan, owner)
        yield True
        return

    ticket, copy, now = map(int, answer[1:])
    if unique := rules.get(DEDUPLICATE):
        ends = now + microseconds(delay) + unique.span
        message.options.update({UNIQUE_KEY: unique.key, UNIQUE_UNTIL: ends} | ({COPY: copy} if copy else {}))
        rules[DEDUPLICATE] = unique._replace(max=ends, cost=copy)
    if debounced := rules.get(DEBOUNCE):
        message.options[TICKET] = ticket
        rules[DEBOUNCE] = debounced._replace(extra=ticket)
    stage: Literal["sent", "failed"] = "failed"
    try:
        yield True
        stage = "sent"
    finally:
        # If this is lost the key lapses in seconds, and at worst a duplicate runs.
        with suppress(StoreError, ScriptError):
            announce(stage)


def _warn_of_own_duplicate(plan: Plan, owner: str) -> None:
    if (job := current_job()) is not None and str(job.message.message_id) == owner:
        logger.warning(
            "Job %r of %r has sent a job of %r with its own Deduplicate key, which will be skipped as a duplicate. "
            'To run again later, raise Snooze(seconds) or use Deduplicate(until="start").',
            owner,
            job.name,
            plan.name,
        )
