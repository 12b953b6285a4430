"""A job's exception and its traceback, as it is kept in Redis and shown to operators."""

import os
import re
import traceback
from pathlib import Path

LONGEST_TEXT = 500
LONGEST_TRACEBACK = 8000

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)\S*@")


def failure_text(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = traceback.format_exception_only(error)[0].partition(": ")[2]
    return shortened(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def error_type(text: str) -> str:
    """Of a `failure_text`."""
    return text.partition(": ")[0]


def shortened(text: str) -> str:
    """Also takes out the password of any URL."""
    line = without_passwords(" ".join(text[: 10 * LONGEST_TEXT].split()))
    return line if len(line) <= LONGEST_TEXT else line[: LONGEST_TEXT - 1] + "…"


def without_passwords(text: str) -> str:
    """Those in URLs. It is for a text of some thousand characters at most."""
    return _PASSWORD_IN_URL.sub(r"\1***@", text)


def traceback_text(error: BaseException) -> str:
    """Without the exception's own text, so that the jobs which fail in one place have the same."""
    described = traceback.TracebackException.from_exception(error, compact=True)
    _drop_own_callers(described.stack)
    parts, own = list(described.format()), list(described.format_exception_only())
    parts = parts[: -len(own)] if parts[-len(own) :] == own else parts
    kept = (without_passwords(part[: 10 * LONGEST_TEXT])[: 2 * LONGEST_TEXT].rstrip("\n") for part in parts[-200:])
    text = "\n".join(kept)
    return text if len(text) <= LONGEST_TRACEBACK else "…\n" + text[2 - LONGEST_TRACEBACK :].partition("\n")[2]


def _drop_own_callers(stack: traceback.StackSummary) -> None:
    """Dozens of this package's frames lead to a job's code, and say nothing about its failure."""
    is_own = [frame.filename.startswith(_PACKAGE) for frame in stack]
    last = max((place for place, own in enumerate(is_own) if not own), default=0)
    stack[:] = [frame for place, frame in enumerate(stack) if place >= last or not is_own[place]]
