"""Shows a change's form, asks before anything is destroyed, and makes the change."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Literal, NoReturn

from starlette.responses import Response

from ..control import Action
from ..core.errors import ConfigurationError, NotFoundError, ScriptError, StoreError
from ..core.logs import logger
from ..core.masking import without_secrets
from .changes.base import Change, DestructiveChange, Hooks, Impact, Notice
from .rendering import url
from .visit import Visit

# A change that takes longer goes on in the background, and gets a page that shows its progress.
_QUICK_SECONDS = 1.0


class _NotConfirmedError(Exception):
    def __init__(self, impact: Impact) -> None:
        self.impact = impact


def show_form(visit: Visit, change: Change) -> Response:
    if not isinstance(change, DestructiveChange):
        return _form(visit, change)
    asked = visit.ask_as((visit.name, tuple(change.subject.items())), lambda: _impact_of(visit, change))
    if (impact := asked.if_ready()) is None:
        return _form(visit, change, is_counting=True)
    return _form(visit, change, impact=impact or None)


def submit_form(visit: Visit, change: Change) -> Response:
    begun, ended = Future[Action](), Future[Notice]()

    def confirm(found: Any) -> None:
        impact = change.impact_of(found)
        if not change.is_covered(impact, visit.form.get("confirmed", "")):
            raise _NotConfirmedError(impact)

    def progress(action: Action) -> None:
        if not begun.done():
            begun.set_result(action)

    def make() -> None:
        hooks = Hooks(reason, confirm, progress)
        try:
            notice = change.make(visit.control.acting_as(visit.access.name), hooks)
        except Exception as error:
            if begun.done():
                logger.warning("A change from the console has stopped: %r", without_secrets(str(error)))
            visit.shared.readings.forget()
            return ended.set_exception(error)
        visit.shared.readings.forget()
        ended.set_result(notice)

    reason = visit.form.get("reason", "").strip()
    threading.Thread(target=make, name="dq-console-change", daemon=True).start()
    either: list[Future[Any]] = [begun, ended]
    if not wait([ended], _QUICK_SECONDS).done and ended not in wait(either, None, FIRST_COMPLETED).done:
        return visit.redirect(url("action", id=begun.result().id, back=visit.back))
    try:
        notice = ended.result()
    except _NotConfirmedError as unconfirmed:
        error = "This has changed since you were asked. Nothing was done." if visit.form.get("confirmed") else None
        return _form(visit, change, 409, impact=unconfirmed.impact, error=error)
    except (ConfigurationError, NotFoundError) as refusal:
        return _form(visit, change, 400, error=str(refusal))
    except (StoreError, ScriptError) as outage:
        return _form(visit, change, 503, error=f"{outage} The action log shows whether any of the change was made.")
    return visit.redirect(visit.back, notice.text, is_warning=notice.is_warning)


def _impact_of(visit: Visit, change: DestructiveChange) -> Impact | Literal[False]:
    """Finds what a change would affect without making it, by raising an exception from `confirm`.

    This is safe because `Control` never changes anything before it has called `confirm`.
    """

    def stop(found: Any) -> NoReturn:
        raise _NotConfirmedError(change.impact_of(found))

    try:
        change.make(visit.control, Hooks("", stop))
    except _NotConfirmedError as unconfirmed:
        return unconfirmed.impact
    return False


def _form(
    visit: Visit,
    change: Change,
    status_code: int = 200,
    *,
    impact: Impact | None = None,
    error: str | None = None,
    is_counting: bool = False,
) -> Response:
    is_destructive = isinstance(change, DestructiveChange)
    mark = (impact.mark or str(impact.count)) if impact else visit.form.get("confirmed")
    return visit.render(
        "change.html", status_code, change=change, is_destructive=is_destructive, impact=impact, mark=mark,
        error=error and without_secrets(error), is_counting=is_counting, **change.context(visit),
    )  # fmt: skip
