"""The overview page, which shows whether anything is wrong now, and the list of workers."""

from starlette.responses import Response

from ...records.findings import health_of
from ..charts import charts_of
from ..visit import Visit
from .lists import Rows, ask_dead_groups, count_by_actor, count_by_queue


def overview(visit: Visit) -> Response:
    control = visit.control
    asked_status, asked_queues, dead = visit.ask(visit.shared.status), visit.ask(control.queues), ask_dead_groups(visit)
    asked_actors, asked_workers = visit.ask(control.actors), visit.ask(control.workers)
    activity = visit.ask(control.activity)
    status, actors, workers = asked_status.required(), asked_actors.required(), asked_workers.required()
    if not (actors or workers or status.waiting or status.limits):
        return visit.render("welcome.html", server=control.server)
    queues = asked_queues.optional()
    return visit.render(
        "overview.html",
        status=status,
        health=health_of(status, workers, queues, asked_queues.problem),
        workers=workers,
        charts=charts_of(activity.required()),
        actors=count_by_actor(actors, status, workers, dead.optional()),
        queues=count_by_queue(queues, actors, status, workers),
        dead=None if queues is None else _total([queue.dead for queue in queues]),
        is_asking_broker=queues is None,
    )


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)


def workers(visit: Visit) -> Response:
    return visit.render(
        "workers.html", workers=Rows.of_all(visit.ask(visit.control.workers).required(), visit.offset())
    )
