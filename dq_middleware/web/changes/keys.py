"""The changes that let jobs past a key's lock, count or order."""

from ...control import Control, Holder, Limit
from ...core.wording import counted
from ..rendering import limit_name
from .base import DestructiveChange, Hooks, Impact, Notice


class Unlock(DestructiveChange):
    verb, nothing = "Unlock", "No job holds a lock or a slot on this key."
    explanation = "The holders are not stopped, so the next jobs start while they may still be running."

    def impact_of(self, found: list[Holder]) -> Impact:
        return Impact(
            len(found), f"This takes the key from {counted(len(found), 'job')}.", found, ascii(found[0].message_id)
        )

    def is_covered(self, impact: Impact, mark: str) -> bool:
        """Checks that the longest holder still has the key. It may have ended, and a healthy job may hold it now."""
        return any(ascii(holder.message_id) == mark for holder in impact.holders)

    def make(self, control: Control, hooks: Hooks) -> Notice:
        holders = control.unlock(self.subject["key"], reason=hooks.reason, confirm=hooks.confirm)
        return Notice(f"Took the key from {counted(len(holders), 'job')}.", not holders)


class Reset(DestructiveChange):
    verb, nothing = "Reset", "This key has counted nothing. To free a lock, unlock it."
    explanation = "The key's starts, failures and holds are forgotten, so jobs may go past the limit."

    def impact_of(self, found: list[Limit]) -> Impact:
        names, waiting = ", ".join(limit_name(limit).lower() for limit in found), sum(each.waiting for each in found)
        return Impact(waiting, f"This resets: {names}. It affects {counted(waiting, 'waiting job')}.")

    def is_covered(self, impact: Impact, mark: str) -> bool:
        return bool(mark)

    def make(self, control: Control, hooks: Hooks) -> Notice:
        limits = control.reset(self.subject["key"], reason=hooks.reason, confirm=hooks.confirm)
        return Notice("The key is reset.") if limits else Notice(self.nothing, True)


class EndHold(DestructiveChange):
    verb, nothing = "End the hold", "No dead letter holds this key."
    explanation = "The dead letter stays. If it is retried afterwards, it runs out of order. This cannot be undone."

    def impact_of(self, found: Limit) -> Impact:
        letter = found.holders[0].message_id
        return Impact(
            found.waiting,
            f"This runs {counted(found.waiting, 'job')} without dead letter {letter}.",
            mark=ascii(letter),
        )

    def make(self, control: Control, hooks: Hooks) -> Notice:
        order = control.end_hold(self.subject["key"], reason=hooks.reason, confirm=hooks.confirm)
        return Notice("The key goes on past its dead letter.") if order else Notice(self.nothing, True)
