"""Announces a message to `Deduplicate` and `Debounce` when it is sent. A worker does so if the sender could not."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from dramatiq import Message

from ..core.errors import InvalidJobError, ScriptError, StoreError
from ..core.job import Job, current_job
from ..core.kinds import DEBOUNCE, DEDUPLICATE
from ..core.logs import logger
from ..core.message_options import COPY, DUPLICATE_OF, SENT, TICKET, UNIQUE_KEY, UNIQUE_UNTIL
from ..core.pipeline import rules_of
from ..core.rules import Action, Rule, Settlement, microseconds, settlement
from ..store.format import Pending
from ..store.ids import job_id, message_id_of
from ..store.operations import Reception, Store
from ..store.replies import Announcement
from .actor_spec import ActorSpec

# Each attempt gives the key days to live, so a shorter backoff needs no call of its own.
_LONG_BACKOFF = 3600


def forget_announcement(message: Message[Any]) -> bool:
    """Removes the announcement from a message that is sent as new. Returns whether it had a `Deduplicate` key."""
    for option in (UNIQUE_UNTIL, COPY, TICKET):
        message.options.pop(option, None)
    return message.options.pop(UNIQUE_KEY, None) is not None


def key_release(message: Message[Any]) -> list[Settlement]:
    """The settlement that frees the message's `Deduplicate` key, if it has one."""
    if (key := message.options.get(UNIQUE_KEY)) is None:
        return []
    rule = Rule(DEDUPLICATE, Action.SKIP, key, copy=message.options.get(COPY, 0))
    return [settlement(rule.encode(), "ended", job_id(message.message_id))]


def _unannounced_rules(actor: ActorSpec, message: Message[Any], is_new: bool) -> dict[str, Rule]:
    """Returns the rules to which this message has not been announced, by kind. A retry is never a duplicate."""
    options, job = message.options, Job(message, actor.bind)
    is_known = {
        DEDUPLICATE: UNIQUE_KEY in options or ("retries" in options and not is_new),
        DEBOUNCE: TICKET in options,
    }
    if DUPLICATE_OF in options:
        return {}
    unknown = [guard for guard in actor.sender_guards if not is_known[guard.rule.kind]]
    return {rule.kind: rule for rule in rules_of(unknown, job)[1]}


@contextmanager
def announcing(
    store: Store,
    actor: ActorSpec,
    message: Message[Any],
    seconds_until_too_old: Callable[[], float | None],
    delay: float = 0,
    *,
    is_new: bool = False,
    reception: Reception | None = None,
) -> Iterator[bool]:
    """Announces a message and marks it in place, and yields whether it did. The `with` block sends the message.

    `is_new` is true for a call of `send()`, and false for a message that is only being passed on. Only a worker gives
    `reception`.
    """
    had_key = is_new and forget_announcement(message)
    rules = _unannounced_rules(actor, message, is_new)
    if not rules:
        yield False
        return
    if is_new and DEDUPLICATE in rules:
        rules[DEDUPLICATE] = rules[DEDUPLICATE]._replace(copy=message.options[SENT], had_key=had_key)

    def announce(stage: Literal["sending", "sent", "failed"]) -> Announcement:
        job, encoded = job_id(message.message_id), map(Rule.encode, rules.values())
        with store.tracking_outages():
            return store.announce(stage, job, encoded, delay, seconds_until_too_old(), reception)

    while (answer := announce("sending")).verdict == "busy":
        time.sleep(0.005)
    if answer.verdict == "duplicate":
        message.options[DUPLICATE_OF] = owner = message_id_of(answer.owner)
        _warn_of_own_duplicate(actor, owner)
        yield True
        return

    ticket, copy = answer.ticket, answer.copy
    if unique := rules.get(DEDUPLICATE):
        ends = answer.now + microseconds(delay) + (unique.ttl or Pending.LOST_AFTER)
        message.options.update({UNIQUE_KEY: unique.key, UNIQUE_UNTIL: ends} | ({COPY: copy} if copy else {}))
        rules[DEDUPLICATE] = unique._replace(expires_at=ends, copy=copy, had_key=False)
    if debounced := rules.get(DEBOUNCE):
        message.options[TICKET] = ticket
        rules[DEBOUNCE] = debounced._replace(ticket=ticket)
    stage: Literal["sent", "failed"] = "failed"
    try:
        yield True
        stage = "sent"
    finally:
        # If this call is lost, the key expires within seconds, and at worst a duplicate runs.
        with suppress(StoreError, ScriptError):
            announce(stage)


def keep_key_through_backoff(
    store: Store, actor: ActorSpec, message: Message[Any], seconds: float, seconds_until_too_old: float | None
) -> None:
    """Keeps a `Deduplicate` key without a ttl from counting as lost while its job's retry is delayed on the broker."""
    if seconds < _LONG_BACKOFF or UNIQUE_KEY not in message.options:
        return
    for guard in actor.sender_guards:
        if guard.rule.kind == DEDUPLICATE and not guard.rule.ttl:
            job, rules = job_id(message.message_id), rules_of([guard], Job(message, actor.bind))[2]
            # If this call is lost, at worst a duplicate runs.
            with suppress(StoreError, ScriptError), store.tracking_outages():
                store.announce("retrying", job, rules, seconds, seconds_until_too_old)


def send_rules_of(actor: ActorSpec, job: Job) -> str:
    """Returns the job's rules of the guards that act at send, as arrival.lua takes them."""
    try:
        return " ".join(rules_of(actor.sender_guards, job)[2])
    except InvalidJobError:
        # The job fails with this error when it reaches the guard.
        return ""


def _warn_of_own_duplicate(actor: ActorSpec, owner: str) -> None:
    if (job := current_job()) is not None and str(job.message.message_id) == owner:
        logger.warning(
            "Job %r of %r has sent a job of %r with its own Deduplicate key, which will be skipped as a duplicate. "
            'To run again later, raise Snooze(seconds) or use Deduplicate(until="start").',
            owner,
            job.name,
            actor.name,
        )
