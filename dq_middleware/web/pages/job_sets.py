"""The pages for job sets: the list, and one set with its failed members."""

from starlette.responses import Response

from ..visit import ROWS_PER_PAGE, Visit
from .lists import Rows


def job_sets(visit: Visit) -> Response:
    offset = visit.offset()
    found = visit.ask(visit.control.job_sets, limit=ROWS_PER_PAGE, offset=offset).required()
    return visit.render("sets.html", sets=Rows(found.sets, offset, offset + ROWS_PER_PAGE < found.total))


def job_set(visit: Visit) -> Response:
    offset = visit.offset()
    found = visit.ask(visit.control.job_set, visit.parameter("name"), limit=ROWS_PER_PAGE, offset=offset).required()
    failures = Rows(found.failures, offset, found.has_more_failures)
    return visit.render("set.html", progress=found.progress, failures=failures)
