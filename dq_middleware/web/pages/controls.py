"""The pages for active pauses and limit overrides, and for the action log."""

from starlette.responses import Response

from ...core.errors import NotFoundError
from ..visit import ROWS_PER_PAGE, Visit
from .lists import Rows

_PROGRESS_FRESH_SECONDS = 0.4


def controls(visit: Visit) -> Response:
    first_control, first_action = visit.offset(), visit.offset("log_page")
    in_force = visit.ask(visit.control.controls, limit=ROWS_PER_PAGE + 1, offset=first_control)
    actions = visit.ask(visit.control.actions, limit=ROWS_PER_PAGE + 1, offset=first_action)
    return visit.render(
        "controls.html",
        controls=Rows.of_rest(in_force.required(), first_control),
        actions=Rows.of_rest(actions.required(), first_action),
    )


def action(visit: Visit) -> Response:
    id = visit.parameter("id")
    if not (
        found := visit.ask_as(("action", id), lambda: visit.control.action(id), _PROGRESS_FRESH_SECONDS).required()
    ):
        raise NotFoundError("The action log has no such entry.")
    return visit.render("action.html", action=found)
