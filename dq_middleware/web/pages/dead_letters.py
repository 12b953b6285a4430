"""The pages for dead letters: the groups by actor and error type, and the dead letters of one group."""

from typing import Any

from starlette.responses import Response

from ...core.errors import ConfigurationError
from ..visit import ROWS_PER_PAGE, Visit
from .jobs import ask_details
from .lists import Rows, ask_dead_groups


def letter_filters(visit: Visit) -> dict[str, Any]:
    """Reads the dead-letter filters from the URL, as keyword arguments for `Control`."""
    filters: dict[str, Any] = visit.chosen("actor", "error_type", "error")
    if "error" in filters and not visit.access.can_see_arguments:
        raise ConfigurationError("You may not see the texts of errors, so you cannot search them either.")
    return filters | ({"message_ids": (visit.query["id"],)} if visit.chosen("id") else {})


def dead_letters(visit: Visit) -> Response:
    filters, offset, control = letter_filters(visit), visit.offset(), visit.control
    if not filters:
        found = ask_dead_groups(visit).required()
        visit.has_outage |= bool(found.warning)
        total = sum(group.count for group in found.groups) + (found.unindexed or 0)
        return visit.render("dead_groups.html", found=found, groups=Rows.of_all(found.groups, offset), total=total)
    found = visit.ask(control.dead_list, **filters, limit=ROWS_PER_PAGE, offset=offset).required()
    visit.has_outage |= bool(found.warning)
    first = found.letters[0] if found.letters else None
    return visit.render(
        "dead_letters.html",
        found=found,
        letters=Rows(found.letters, offset, not found.complete),
        chosen=visit.chosen("actor", "error_type", "error", "id"),
        first=first,
        details=first and ask_details(visit, first.message_id, "failed").optional(),
    )
