"""The list of keys, and the page for one key with its limits, holders and waiting jobs."""

from starlette.responses import Response

from ..visit import Visit
from .lists import Rows, WaitingList

_MOST_CONTROLS = 50


def keys(visit: Visit) -> Response:
    status = visit.ask(visit.shared.status).required()
    return visit.render("keys.html", limits=Rows.of_all(status.limits, visit.offset()), is_complete=status.complete)


def key(visit: Visit) -> Response:
    name, control = visit.parameter("name"), visit.control
    asked, waiting = visit.ask(control.limits, name), WaitingList(visit, key=name)
    actors, controls = visit.ask(control.actors), visit.ask(control.controls, name, limit=_MOST_CONTROLS)
    maxima = visit.ask(control.maxima, name) if visit.access.can_change else None
    limits, matching = asked.required(), None
    if name.endswith("*"):
        matching = [each for each in visit.ask(visit.shared.status).required().limits if each.key.startswith(name[:-1])]
    users = [actor for actor in actors.required() if actor.may_use(name)]
    return visit.render(
        "key.html",
        name=name,
        limits=limits,
        paces=[visit.shared.trends.jobs_per_second(limit, asked.at) for limit in limits],
        tenants=[Rows.of_all(limit.tenants, visit.offset("tenant_page")) for limit in limits],
        holders=[Rows.of_all(limit.holders, visit.offset("holder_page")) for limit in limits],
        controls=controls.required(),
        matching=None if matching is None else Rows.of_all(matching, visit.offset("key_page")),
        maxima=maxima and maxima.required(),
        users=sorted({actor.name for actor in users} | {job.actor for job in waiting.jobs}),
        **waiting.context(),
    )
