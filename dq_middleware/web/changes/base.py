"""What all changes have in common. The URL says what a change applies to, and its form has the other values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ...control import Action, Control, Holder, Tally
from ...core.wording import counted
from ..pages.jobs import WAITING_FILTERS
from ..visit import Visit


class Notice(NamedTuple):
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Impact:
    """What a change that has to be confirmed would affect now."""

    count: int
    sentence: str
    holders: list[Holder] = field(default_factory=list)
    #: What the form sends back, to record what the operator agreed to. By default that is the count.
    mark: str = ""


class Hooks(NamedTuple):
    """The `reason`, `confirm` and `progress` arguments to pass to a method of `Control`."""

    reason: str
    confirm: Callable[[Any], object]
    progress: Callable[[Action], object] | None = None


class Change:
    #: The label of its button.
    verb: ClassVar[str]
    explanation: ClassVar[str] = ""
    #: The fields of its form, other than the reason.
    fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, visit: Visit) -> None:
        visit.refuse_blanks("id", "error", "error_type", "control", *WAITING_FILTERS)
        self.subject = self._subject_of(visit)
        self._form = visit.form

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        return {"key": visit.parameter("key")}

    def make(self, control: Control, hooks: Hooks) -> Notice:
        raise NotImplementedError

    def context(self, visit: Visit) -> dict[str, object]:
        """Returns what the form shows of the present state. That must not keep the form from appearing."""
        return {}

    def impact_of(self, found: Any) -> Impact:
        """Builds the `Impact` from the value that `Control` passes to `confirm`."""
        raise NotImplementedError

    def is_covered(self, impact: Impact, mark: str) -> bool:
        """Returns whether the confirmation still applies. A backlog keeps changing, so a count may grow by 10%."""
        if impact.mark:
            return mark == impact.mark
        return bool(re.fullmatch(r"\d{1,15}", mark, re.ASCII)) and impact.count <= int(mark) * 1.1


class DestructiveChange(Change):
    """A change that is made only after the operator has seen and confirmed its `Impact`."""

    #: The message to show when the change would affect nothing.
    nothing: ClassVar[str]


def tallied(tally: Tally, done: str, noun: str) -> Notice:
    text = f"{done} {counted(tally.done, noun)}."
    text += f" {counted(tally.running, 'job')} had started already." if tally.running else ""
    text += f" {counted(tally.unreadable, 'message')} could not be decoded." if tally.unreadable else ""
    return Notice(text, bool(tally.unreadable or not tally.done))
