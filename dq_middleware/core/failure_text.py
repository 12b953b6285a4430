"""Formats a job's exception and its traceback, to be stored in Redis and shown to operators."""

import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, TracebackType

from .masking import without_secrets

LONGEST_TEXT = 500
LONGEST_TRACEBACK = 8000

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_MOST_TRACEBACKS = 256

# The texts of tracebacks, by their calls.
_tracebacks: dict[tuple[object, ...], str] = {}


def failure_text(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = traceback.format_exception_only(error)[0].partition(": ")[2]
    return shortened(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def error_type(text: str) -> str:
    """Returns the name of the exception's type from a text that `failure_text` has made."""
    return text.partition(": ")[0]


def shortened(text: str) -> str:
    """Returns the text as one line of at most `LONGEST_TEXT` characters, with its secrets masked."""
    # Mask before the lines are joined, since a header's value ends with its line.
    line = " ".join(without_secrets(text[: 10 * LONGEST_TEXT]).split())
    return line if len(line) <= LONGEST_TEXT else line[: LONGEST_TEXT - 1] + "…"


def traceback_text(error: BaseException) -> str:
    """Formats the traceback without the exception's own text, so that jobs that fail in the same place share it."""
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup | SyntaxError):
        return _format_traceback(error)
    # Formatting takes longer than all the rest of a failed job.
    if (text := _tracebacks.get(place := tuple(_calls_in(error.__traceback__)))) is None:
        if len(_tracebacks) >= _MOST_TRACEBACKS:
            _tracebacks.clear()
        text = _tracebacks[place] = _format_traceback(error)
    return text


def without_own_callers(first: TracebackType | None) -> TracebackType | None:
    """Returns a traceback from its first frame that is not this package's, or all of it if there is none."""
    call = first
    while call is not None and call.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        call = call.tb_next
    return call or first


def _calls_in(call: TracebackType | None) -> Iterator[tuple[CodeType, str, int]]:
    while call is not None:
        # Equal functions in two files have equal code objects.
        yield call.tb_frame.f_code, call.tb_frame.f_code.co_filename, call.tb_lasti
        call = call.tb_next


def _format_traceback(error: BaseException) -> str:
    described = traceback.TracebackException.from_exception(error, compact=True)
    _drop_own_callers(described.stack)
    parts, own = list(described.format()), list(described.format_exception_only())
    parts = parts[: -len(own)] if parts[-len(own) :] == own else parts
    kept = (without_secrets(part[: 10 * LONGEST_TEXT])[: 2 * LONGEST_TEXT].rstrip("\n") for part in parts[-200:])
    text = "\n".join(kept)
    return text if len(text) <= LONGEST_TRACEBACK else "…\n" + text[2 - LONGEST_TRACEBACK :].partition("\n")[2]


def _drop_own_callers(stack: traceback.StackSummary) -> None:
    """Removes the dozens of this package's frames that lead to a job's code, which say nothing about its failure."""
    is_own = [frame.filename.startswith(_PACKAGE) for frame in stack]
    last = max((place for place, own in enumerate(is_own) if not own), default=0)
    stack[:] = [frame for place, frame in enumerate(stack) if place >= last or not is_own[place]]
