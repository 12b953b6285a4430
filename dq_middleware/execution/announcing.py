"""Announces a message to the guards that act at send. A worker does so if the sender could not."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

from dramatiq import Message

from ..core.errors import InvalidJobError, ScriptError, StoreError
from ..core.job import Job
from ..core.message_options import DUPLICATE_OF
from ..core.pipeline import rules_of
from ..core.rules import Rule, Settlement, microseconds
from ..core.send_guard import Accepted, SendGuard, hooks_of
from ..layers.send_guards import SEND_GUARDS
from ..store.format import Pending
from ..store.ids import job_id, message_id_of
from ..store.operations import Store
from ..store.replies import Announcement
from ..store.requests import Reception, SendStage
from .actor_spec import ActorSpec

# Each attempt gives the key days to live, so a shorter backoff needs no call of its own.
_LONG_BACKOFF = 3600


def forget_announcement(message: Message[Any]) -> tuple[type[SendGuard], ...]:
    """Removes the marks from a message that is sent as new, and returns the classes of the guards that had left any."""
    return tuple([each for each in SEND_GUARDS if each._forget(message.options)])


def forget_stale_marks(message: Message[Any], due_at: float) -> None:
    for each in SEND_GUARDS:
        each._forget_if_stale(message.options, due_at)


def key_settlements(message: Message[Any]) -> list[Settlement]:
    """Returns the settlements that free the keys that a message owns. They need neither its actor nor its layers."""
    holder = job_id(message.message_id)
    return [found for each in SEND_GUARDS if (found := each._key_settlement(message.options, holder))]


def settlements_if_unseen(actor: ActorSpec | None, message: Message[Any]) -> list[Settlement]:
    """Returns everything to settle for a message that is dropped before any worker has seen it."""
    settlements = key_settlements(message)
    if actor is None:
        return settlements
    for guard in actor.sender_guards:
        # If the key cannot be made, the same error has kept the message from being announced.
        with suppress(InvalidJobError):
            found = guard.rule_for(Job(message, actor.bind))
            if found and (own := hooks_of(guard)._settlement_if_unseen(found[1])):
                settlements.append(own)
    return settlements


def _unannounced_rules(actor: ActorSpec, message: Message[Any], is_new: bool) -> list[tuple[SendGuard, Rule]]:
    """Returns the guards to which the message has not been announced, each with the rule to announce."""
    options, job, rules = message.options, Job(message, actor.bind), []
    forgotten = forget_announcement(message) if is_new else ()
    for guard in () if DUPLICATE_OF in options else actor.sender_guards:
        layer = hooks_of(guard)
        if not layer._is_announced(options, is_new) and (found := guard.rule_for(job)):
            rules.append((layer, layer._rule_to_announce(found[0], options, is_new, isinstance(layer, forgotten))))
    return rules


@dataclass(eq=False)
class SendAnnouncement:
    """One message's announcement, from before its send until Redis is told how that has ended."""

    _actor: ActorSpec
    _message: Message[Any]
    _rules: list[tuple[SendGuard, Rule]]
    _seconds_until_too_old: Callable[[], float | None]
    _delay: float
    _reception: Reception | None
    #: Whether the guards have accepted the message, and so must hear of its send's end.
    is_open: bool = False

    @classmethod
    def if_needed(
        cls,
        actor: ActorSpec,
        message: Message[Any],
        seconds_until_too_old: Callable[[], float | None],
        delay: float,
        *,
        is_new: bool,
        reception: Reception | None = None,
    ) -> Self | None:
        """`is_new` is true for a call of `send()`, and false for a message that is only being passed on.

        Only a worker gives `reception`.
        """
        rules = _unannounced_rules(actor, message, is_new)
        return cls(actor, message, rules, seconds_until_too_old, delay, reception) if rules else None

    def at(self, stage: Literal["sending", "sent", "failed"]) -> SendStage:
        id, encoded = job_id(self._message.message_id), [rule.encode() for _, rule in self._rules]
        return SendStage(stage, id, encoded, self._delay, self._seconds_until_too_old(), self._reception)

    def mark_message(self, answer: Announcement) -> None:
        options = self._message.options
        if answer.verdict == "duplicate":
            options[DUPLICATE_OF] = owner = message_id_of(answer.owner)
            for layer, _ in self._rules:
                layer._note_duplicate(self._actor.name, owner)
            return
        due_at = answer.now + microseconds(self._delay)
        accepted = Accepted(answer.ticket, answer.latest_ticket, answer.copy, due_at, due_at + Pending.LOST_AFTER)
        self._rules = [(layer, layer._mark(rule, options, accepted)) for layer, rule in self._rules]
        self.is_open = True


def announce_all(store: Store, announcements: Sequence[SendAnnouncement]) -> int:
    """Announces and marks messages, up to one whose key another sender is taking. Returns their number."""
    if not announcements:
        return 0
    with store.tracking_outages():
        answers = [
            each for each in store.announce(each.at("sending") for each in announcements) if each.verdict != "busy"
        ]
    for announcement, answer in zip(announcements, answers, strict=False):
        announcement.mark_message(answer)
    return len(answers)


def conclude_all(store: Store, announcements: Iterable[tuple[SendAnnouncement, bool]]) -> None:
    """Tells Redis of each message whether it was sent."""
    if stages := [each.at("sent" if is_sent else "failed") for each, is_sent in announcements if each.is_open]:
        # If this call is lost, the keys expire within seconds, and at worst a duplicate runs.
        with suppress(StoreError, ScriptError), store.tracking_outages():
            store.announce(stages)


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
    """Announces a message and marks it in place, and yields whether it did. The `with` block sends the message."""
    announcement = SendAnnouncement.if_needed(
        actor, message, seconds_until_too_old, delay, is_new=is_new, reception=reception
    )
    if announcement is None:
        yield False
        return
    while not announce_all(store, [announcement]):
        time.sleep(0.005)
    is_sent = False
    try:
        yield True
        is_sent = True
    finally:
        conclude_all(store, [(announcement, is_sent)])


def keep_through_backoff(
    store: Store, actor: ActorSpec, message: Message[Any], seconds: float, seconds_until_too_old: float | None
) -> None:
    """Keeps a message from counting as lost while its retry is delayed on the broker."""
    if seconds < _LONG_BACKOFF:
        return
    guards = [guard for guard in actor.sender_guards if hooks_of(guard)._is_kept_through_backoff(message.options)]
    # If this call is lost, at worst a duplicate runs.
    with suppress(StoreError, ScriptError, InvalidJobError):
        if rules := rules_of(guards, Job(message, actor.bind))[2]:
            with store.tracking_outages():
                store.announce(
                    [SendStage("retrying", job_id(message.message_id), rules, seconds, seconds_until_too_old)]
                )


def send_rules_of(actor: ActorSpec, job: Job) -> str:
    """Returns the job's rules of the guards that act at send, as arrival.lua takes them."""
    try:
        return " ".join(rules_of(actor.sender_guards, job)[2])
    except InvalidJobError:
        # The job fails with this error when it reaches the guard.
        return ""
