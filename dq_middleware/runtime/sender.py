"""Stands before the broker's `enqueue`: stamps messages, and does the sender's part of guards."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

from dramatiq import Message

from ..errors import InvalidJobError, StoreError
from ..job import Job
from ..message_options import DUPLICATE_OF, KEEPS_PLACE, SENT, TICKET, UNIQUE_KEY
from ..rules import DEBOUNCE, DEDUPLICATE, Rule
from ..store.ids import job_id, message_id_of
from .app import BROKER_ERRORS, App
from .plan import Plan


class Sender:
    def __init__(self, app: App, transport: Callable[..., Message[Any]]) -> None:
        #: The broker's own `enqueue`.
        self.transport = transport
        self._app = app
        self._last_stamp = 0

    def enqueue(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        attempt, unsent = self._app.here.attempt, self._app.here.unsent
        if attempt is not None and attempt.is_over:
            attempt.is_retried |= message.message_id == attempt.job.message.message_id
            unsent = attempt.unsent
        if unsent is None:
            return self.send(message, delay)
        # This is a retry, callback, pipeline step or delayed message. If the send failed, Dramatiq would
        # acknowledge the job and so lose it, or drop its consumer.
        if not self._app.broker_outage.just_failed:
            with suppress(*BROKER_ERRORS):
                return self.send(message, delay)
        unsent.append(partial(self.send, message.copy(), delay))
        return message

    def send(self, message: Message[Any], delay: int | None) -> Message[Any]:
        plan = self._app.plans.get(message.actor_name)
        if self._app.connection is None or not (
            (plan and plan.has_layers) or SENT in message.options or self._app.here.attempt
        ):
            return self.transport(message, delay=delay)

        message = message.copy()
        if not message.options.get(KEEPS_PLACE):
            # Rising even within a microsecond, so that one sender's order is never in doubt.
            message.options[SENT] = self._last_stamp = max(self._app.store.now(), self._last_stamp + 1)
        elif delay is None:
            del message.options[KEEPS_PLACE]
        if not (plan and plan.sender_guards):
            return self.transport(message, delay=delay)

        with ExitStack() as stack:
            # A worker announces a message that could not be announced here, or reports why not.
            with suppress(StoreError, InvalidJobError):
                stack.enter_context(announcing(self._app, plan, message, delay))
            return self.transport(message, delay=delay)


def unannounced_rules(plan: Plan, message: Message[Any]) -> dict[str, Rule]:
    """By kind, the rules of `Deduplicate` and `Debounce` that have yet to hear of this message."""
    options, job = message.options, Job(message, plan.target.bind)
    is_known = {DEDUPLICATE: UNIQUE_KEY in options or "retries" in options, DEBOUNCE: TICKET in options}
    if DUPLICATE_OF in options:
        return {}
    return {guard.rule.kind: guard.rule_for(job)[0] for guard in plan.sender_guards if not is_known[guard.rule.kind]}


@contextmanager
def announcing(app: App, plan: Plan, message: Message[Any], delay: int | None = None) -> Iterator[bool]:
    """Marks the message in place, and yields whether it did. The block hands it to the broker."""
    rules = unannounced_rules(plan, message)
    if not rules:
        yield False
        return

    def announce(stage: Literal["sending", "sent", "failed"]) -> tuple[str, str]:
        with app.using_store() as store:
            return store.announce(stage, job_id(message.message_id), map(Rule.encode, rules.values()))

    answer, detail = announce("sending")
    while answer == "busy":
        time.sleep(0.005)
        answer, detail = announce("sending")
    if answer == "duplicate":
        message.options[DUPLICATE_OF] = message_id_of(detail)
        yield True
        return

    if unique := rules.get(DEDUPLICATE):
        message.options[UNIQUE_KEY] = unique.key
        rules[DEDUPLICATE] = unique._replace(span=unique.span + int((delay or 0) * 1000))
    if debounced := rules.get(DEBOUNCE):
        message.options[TICKET] = int(detail)
        rules[DEBOUNCE] = debounced._replace(extra=int(detail))
    stage: Literal["sent", "failed"] = "failed"
    try:
        yield True
        stage = "sent"
    finally:
        # If this is lost the key lapses in seconds, and at worst a duplicate runs.
        with suppress(StoreError):
            announce(stage)
