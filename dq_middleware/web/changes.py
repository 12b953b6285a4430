"""The changes that the console offers. The URL says what a change applies to, and its form has the other values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, cast

from ..control import Action, ActiveControl, Control, Holder, Limit, Tally
from ..control.limits import AmbiguousLimitError
from ..core.errors import ConfigurationError
from ..core.progress import JobSetProgress
from ..phrases import control_phrase, counted
from .pages.dead_letters import letter_filters
from .pages.jobs import WAITING_FILTERS
from .rendering import limit_name, span
from .visit import Visit


class Notice(NamedTuple):
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Impact:
    """What a destructive change would affect now."""

    count: int
    sentence: str
    holders: list[Holder] = field(default_factory=list)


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
        visit.refuse_blanks("id", "error", "error_type", "which", *WAITING_FILTERS)
        self.subject = self._subject_of(visit)
        #: The windows of the limits to choose from, if the form has to ask. None stands for the `ConcurrencyLimit`.
        self.windows: list[float | None] = []
        self._form = visit.form

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        return {"key": visit.parameter("key")}

    def make(self, control: Control, hooks: Hooks) -> Notice:
        raise NotImplementedError

    def _seconds(self, text: str | None) -> float | None:
        if text and not re.fullmatch(r"\d{1,12}(\.\d{1,9})?(e-\d\d)?", text, re.ASCII):
            raise ConfigurationError("A time must be a number of seconds.")
        return float(text) if text else None

    def _which_limit(self, which: str | None) -> dict[str, Any]:
        return {"slots": True} if which == "slots" else {"window": self._seconds(which)}


class DestructiveChange(Change):
    """A change that is made only after the operator has seen and confirmed its `Impact`."""

    #: The message to show when the change would affect nothing.
    nothing: ClassVar[str]

    def impact_of(self, found: Any) -> Impact:
        """Builds the `Impact` from the value that `Control` passes to `confirm`."""
        raise NotImplementedError

    def mark_of(self, impact: Impact) -> str:
        """Returns the value that the form sends back, to record what the operator agreed to."""
        return str(impact.count)

    def is_covered(self, impact: Impact, mark: str) -> bool:
        """Returns whether the confirmation still applies. A backlog keeps changing, so it may have grown by 10%."""
        return bool(re.fullmatch(r"\d{1,15}", mark, re.ASCII)) and impact.count <= int(mark) * 1.1


def _now_in_force(control: ActiveControl) -> Notice:
    end = f"for {span(control.ends_in)}" if control.ends_in else "until that is lifted"
    warning = (control.warning or "").replace(" against `dqm status`", "")
    return Notice(f"Now {control_phrase(control)}, {end}. {warning}".strip(), bool(warning))


def _lifted(controls: list[ActiveControl]) -> Notice:
    if not controls:
        return Notice("That was no longer in force.", True)
    return Notice(f"Lifted: {'; '.join(map(control_phrase, controls))}.")


def _tallied(tally: Tally, done: str, noun: str) -> Notice:
    text = f"{done} {counted(tally.done, noun)}."
    text += f" {counted(tally.running, 'job')} had started already." if tally.running else ""
    text += f" {counted(tally.unreadable, 'message')} could not be decoded." if tally.unreadable else ""
    return Notice(text, bool(tally.unreadable or not tally.done))


class SetLimit(Change):
    verb, fields = "Change the limit", ("max", "which", "duration")
    explanation = "All workers use the new max at once, also for the jobs that already wait."

    def make(self, control: Control, hooks: Hooks) -> Notice:
        if not re.fullmatch(r"\d{1,15}", most := self._form.get("max", "").strip(), re.ASCII):
            raise ConfigurationError("The max must be a whole number, 0 or more.")
        duration, which = self._seconds(self._form.get("duration")), self._which_limit(self._form.get("which"))
        try:
            changed = control.set_limit(self.subject["key"], int(most), duration=duration, reason=hooks.reason, **which)
        except AmbiguousLimitError as error:
            self.windows = error.windows
            raise ConfigurationError("The key has several limits. Choose the one to change.") from None
        return _now_in_force(changed)


class ClearLimit(Change):
    verb, explanation = "Clear the limit", "The max in the code applies again."

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        return {"key": visit.parameter("key"), **visit.chosen("which")}

    def make(self, control: Control, hooks: Hooks) -> Notice:
        which = self._which_limit(self.subject.get("which"))
        return _lifted(control.clear_limit(self.subject["key"], reason=hooks.reason, **which))


class Pause(Change):
    verb = "Pause"
    fields: ClassVar[tuple[str, ...]] = ("duration",)
    explanation = "Its jobs wait, and none is lost. Those that are running go on."

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        if len(subject := visit.chosen("actor", "key", "tenant")) != 1:
            raise ConfigurationError("The address must name one actor, key or tenant.")
        return subject

    def make(self, control: Control, hooks: Hooks) -> Notice:
        duration = self._seconds(self._form.get("duration"))
        return _now_in_force(control.pause(**self.subject, duration=duration, reason=hooks.reason))


class Resume(Pause):
    verb, fields = "Resume", ()
    explanation = "This ends its pause. On an InOrder key, it also lets the next job go past a dead letter."

    def make(self, control: Control, hooks: Hooks) -> Notice:
        resumed = control.resume(**self.subject, reason=hooks.reason)
        return Notice("The key goes on past its dead letter.") if resumed.released else _lifted(resumed.lifted)


class Unlock(DestructiveChange):
    verb, nothing = "Unlock", "No job holds a lock or a slot on this key."
    explanation = "The holders are not stopped, so the next jobs start while they may still be running."

    def impact_of(self, found: list[Holder]) -> Impact:
        return Impact(len(found), f"This takes the key from {counted(len(found), 'job')}.", found)

    def mark_of(self, impact: Impact) -> str:
        return ascii(impact.holders[0].message_id)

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


class CancelJob(DestructiveChange):
    verb, nothing = "Cancel the job", ""
    explanation = "A waiting job is skipped, and a running one is interrupted and not retried. This cannot be undone."
    _RESULTS: ClassVar[dict[str, str]] = {
        "cancelled": "The job is cancelled.",
        "interrupting": "The job is being interrupted. It keeps its locks until it has ended.",
        "requested": "The job is not known to wait or run. Workers will drop it if it arrives within 7 days.",
    }

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        return {"job": visit.parameter("id")}

    def impact_of(self, found: None) -> Impact:
        return Impact(1, "This cancels 1 job.")

    def make(self, control: Control, hooks: Hooks) -> Notice:
        hooks.confirm(None)
        return Notice(self._RESULTS[control.cancel(self.subject["job"], reason=hooks.reason).state])


class CancelWaiting(DestructiveChange):
    verb, nothing = "Cancel waiting jobs", "No such job is waiting."
    explanation = "Workers skip them, so their results and groups settle. This cannot be undone."

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        if not (subject := visit.chosen(*WAITING_FILTERS)):
            raise ConfigurationError("Choose the jobs by their key, actor, tenant or queue.")
        return subject

    def impact_of(self, found: int) -> Impact:
        return Impact(found, f"This cancels {counted(found, 'waiting job')}.")

    def make(self, control: Control, hooks: Hooks) -> Notice:
        return _tallied(control.waiting_cancel(**self.subject, **hooks._asdict()), "Cancelled", "job")


class CancelSet(DestructiveChange):
    verb, nothing = "Cancel the job set", "This set has finished, and has no pending job."
    explanation = "No member starts afterwards, and running ones are interrupted. This cannot be undone."

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        return {"set": visit.parameter("name")}

    def impact_of(self, found: JobSetProgress) -> Impact:
        return Impact(found.pending, f"This cancels {counted(found.pending, 'pending job')}, and any that are added.")

    def is_covered(self, impact: Impact, mark: str) -> bool:
        return bool(mark)

    def make(self, control: Control, hooks: Hooks) -> Notice:
        progress = control.job_set_cancel(self.subject["set"], reason=hooks.reason, confirm=hooks.confirm)
        return Notice("The job set is cancelled.") if progress.is_cancelled else Notice(self.nothing, True)


class RetryLetters(DestructiveChange):
    verb, nothing = "Retry dead letters", "No dead letter fits."
    explanation = "They are sent again with fresh retries, and go through their limits."
    _does: ClassVar[str] = "retries"

    def _subject_of(self, visit: Visit) -> Mapping[str, Any]:
        # A filter that is missing from the URL by accident must not select all dead letters.
        if bool(filters := letter_filters(visit)) == bool(visit.chosen("all")):
            raise ConfigurationError("Choose some dead letters, or all of them.")
        return filters

    def impact_of(self, found: tuple[int, int]) -> Impact:
        fitting, others = found if self.subject else (sum(found), 0)
        more = f", and any that fit among the {others:,} that workers have not listed" if others else ""
        return Impact(fitting, f"This {self._does} {counted(fitting, 'dead letter')}{more}.")

    def make(self, control: Control, hooks: Hooks) -> Notice:
        return _tallied(control.dead_retry(**cast(Any, self.subject), **hooks._asdict()), "Retried", "dead letter")


class DeleteLetters(RetryLetters):
    verb, _does = "Delete dead letters", "deletes"
    explanation = "Their jobs will never run, and an InOrder key that one holds up goes on. This cannot be undone."

    def make(self, control: Control, hooks: Hooks) -> Notice:
        tally = control.dead_delete(everything=not self.subject, **cast(Any, self.subject), **hooks._asdict())
        return _tallied(tally, "Deleted", "dead letter")


CHANGES: dict[str, type[Change]] = {
    "limit": SetLimit,
    "clear-limit": ClearLimit,
    "pause": Pause,
    "resume": Resume,
    "unlock": Unlock,
    "reset": Reset,
    "cancel": CancelJob,
    "cancel-waiting": CancelWaiting,
    "cancel-set": CancelSet,
    "retry": RetryLetters,
    "delete": DeleteLetters,
}
