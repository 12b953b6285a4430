"""The pages for waiting jobs, for a tenant and for a single job."""

from starlette.responses import Response

from ...control import JobDetails
from ..redaction import redacted
from ..rendering import url
from ..visit import ROWS_PER_PAGE, Asked, Visit
from .lists import WaitingList

WAITING_FILTERS = ("key", "actor", "tenant", "queue")

# A message can be megabytes long, and it changes only when the job's state does.
_DETAILS_FRESH_SECONDS = 30


def waiting(visit: Visit) -> Response:
    return visit.render("waiting.html", **WaitingList(visit, **visit.chosen(*WAITING_FILTERS)).context())


def tenant(visit: Visit) -> Response:
    name = visit.parameter("name")
    count, asked = visit.ask(visit.control.waiting_of_tenant, name), visit.ask(visit.shared.status)
    listed, pauses = WaitingList(visit, tenant=name), visit.ask(visit.control.pauses, tenant=name)
    status = asked.required()
    return visit.render(
        "tenant.html",
        name=name,
        count=count.required(),
        shares=[(limit, each) for limit in status.limits for each in limit.tenants if each.name == name][
            :ROWS_PER_PAGE
        ],
        controls=pauses.required(),
        **listed.context(),
    )


def job(visit: Visit) -> Response:
    given, control = visit.parameter("id"), visit.control
    actors = visit.ask(control.actors)
    # Redirect a prefix to the whole id, since each look-up of a prefix searches all ids.
    if (found := visit.ask(control.why, given).required()).message_id != given:
        return visit.redirect(url("job", id=found.message_id))

    details = ask_details(visit, given, found.state)
    name = found.job and found.job.actor
    return visit.render(
        "job.html",
        found=found,
        details=details.optional() if found.job else None,
        details_problem=details.problem,
        parameters=next((actor.parameters for actor in actors.required() if actor.name == name), []),
    )


def ask_details(visit: Visit, message_id: str, state: str) -> Asked[JobDetails]:
    """Asks for a job's details. They are truncated immediately, so that no large message stays in memory."""
    return visit.ask_as(
        ("details", message_id, state),
        lambda: redacted(visit.control.details(message_id), with_arguments=True),
        _DETAILS_FRESH_SECONDS,
    )
