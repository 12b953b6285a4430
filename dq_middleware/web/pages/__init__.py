"""The console's pages, by their names in the URL. Each page reads from `Control`, and changes nothing."""

from collections.abc import Callable

from starlette.responses import Response

from ..visit import Visit
from . import actors, controls, dead_letters, history, job_sets, jobs, keys, overview, search

PAGES: dict[str, Callable[[Visit], Response]] = {
    "": overview.overview,
    "workers": overview.workers,
    "keys": keys.keys,
    "key": keys.key,
    "actors": actors.actors,
    "actor": actors.actor,
    "waiting": jobs.waiting,
    "tenant": jobs.tenant,
    "job": jobs.job,
    "sets": job_sets.job_sets,
    "set": job_sets.job_set,
    "history": history.history,
    "dead": dead_letters.dead_letters,
    "controls": controls.controls,
    "action": controls.action,
    "search": search.search,
}
