"""The page that lists how jobs have ended."""

from typing import Any

from starlette.responses import Response

from ..visit import ROWS_PER_PAGE, Visit
from .lists import Rows, similar_tenants


def history(visit: Visit) -> Response:
    filters: dict[str, Any] = visit.chosen("actor", "tenant", "state")
    offset = visit.offset()
    ended = visit.ask(visit.control.history, **filters, limit=ROWS_PER_PAGE + 1, offset=offset).required()
    similar = [] if ended else similar_tenants(visit, filters.get("tenant"))
    return visit.render("history.html", ended=Rows.of_rest(ended, offset), filters=filters, similar_names=similar)
