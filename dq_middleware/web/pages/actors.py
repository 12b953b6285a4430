"""The list of actors, and the page for one actor."""

from starlette.responses import Response

from ...core.errors import NotFoundError
from ..visit import Visit
from .lists import Rows, WaitingList, ask_dead_groups, count_by_actor, count_by_queue


def actors(visit: Visit) -> Response:
    control, dead = visit.control, ask_dead_groups(visit)
    asked = visit.ask(control.actors), visit.ask(visit.shared.status), visit.ask(control.workers)
    queues = visit.ask(control.queues)
    known, status, workers = asked[0].required(), asked[1].required(), asked[2].required()
    return visit.render(
        "actors.html",
        actors=Rows.of_all(count_by_actor(known, status, workers, dead.optional()), visit.offset()),
        queues=Rows.of_all(count_by_queue(queues.optional(), known, status, workers), visit.offset("queue_page")),
        broker_problem=queues.problem,
    )


def actor(visit: Visit) -> Response:
    name, control = visit.parameter("name"), visit.control
    asked = visit.ask(control.actors), visit.ask(visit.shared.status), visit.ask(control.workers)
    waiting, dead = WaitingList(visit, actor=name), ask_dead_groups(visit)
    pauses = visit.ask(control.pauses, actor=name)
    known, status, workers = asked[0].required(), asked[1].required(), asked[2].required()
    counts = next((row for row in count_by_actor(known, status, workers, dead.optional()) if row.name == name), None)
    if counts is None:
        raise NotFoundError(f"No worker has had an actor named {name!r}, and no such job waits.")
    info, context = next((each for each in known if each.name == name), None), waiting.context()
    waited_for = {(job.kind, job.key) for job in waiting.jobs}
    limits = [
        limit
        for limit in status.limits
        if (limit.kind, limit.key) in waited_for
        or any(holder.actor == name for holder in limit.holders)
        or (info and info.may_use(limit.key, limit.kind))
    ]
    return visit.render(
        "actor.html",
        name=name,
        actor=info,
        counts=counts,
        limits=Rows.of_all(limits, visit.offset("key_page")),
        controls=pauses.required(),
        **context,
    )
