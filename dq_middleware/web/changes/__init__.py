"""The changes that the console offers, by their names in the URL."""

from .base import Change
from .controls import ClearLimit, Pause, Resume, SetLimit
from .jobs import CancelJob, CancelSet, CancelWaiting, DeleteLetters, RetryLetters
from .keys import EndHold, Reset, Unlock

CHANGES: dict[str, type[Change]] = {
    "limit": SetLimit,
    "clear-limit": ClearLimit,
    "pause": Pause,
    "resume": Resume,
    "end-hold": EndHold,
    "unlock": Unlock,
    "reset": Reset,
    "cancel": CancelJob,
    "cancel-waiting": CancelWaiting,
    "cancel-set": CancelSet,
    "retry": RetryLetters,
    "delete": DeleteLetters,
}
