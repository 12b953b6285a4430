"""`dqm waiting list` and `dqm waiting cancel`."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import typer

from ..core.keys import readable_key
from ..store.admin import waiting
from ..store.admin.controls import controls_in_force
from ..store.admin.views import WaitingJob
from .durations import rough
from .options import ActorOption, Json, KeyOption, Yes, place_of
from .terminal import CommandError, Exit, confirm, counted, out, print_json, say, table, warn

_LONGEST_CALL = 120


def call_of(job: WaitingJob) -> str:
    if job.args is None or job.kwargs is None:
        return f"{job.actor}(…)"
    arguments = ", ".join([*map(repr, job.args), *(f"{name}={value!r}" for name, value in job.kwargs.items())])
    return f"{job.actor}({arguments if len(arguments) <= _LONGEST_CALL else arguments[:_LONGEST_CALL] + '…'})"


def list_jobs(
    context: typer.Context,
    key: KeyOption = None,
    actor: ActorOption = None,
    most: Annotated[int, typer.Option("--limit", min=1, max=10**6, help="The most jobs to show.")] = 30,
    as_json: Json = False,
) -> None:
    """List waiting jobs. With --key, in the order of their line."""
    directory = place_of(context).open()
    ids = list(islice(waiting.find(directory, key, actor), most + 1))
    jobs = waiting.describe(directory, dict.fromkeys(ids[:most]))
    if key is None:
        jobs.sort(key=lambda job: -(job.waited or 0))
    if as_json:
        return print_json({"jobs": jobs, "complete": len(ids) <= most})
    if not jobs:
        return say(f"No job waits{_selection(key, actor)}.")
    rows = ((job.message_id, call_of(job), rough(job.waited or 0), job.key or f"({job.state})") for job in jobs)
    listing = table("MESSAGE|JOB|>WAITED|ON KEY", rows)
    # An id is there to be copied.
    listing.columns[0].no_wrap = True
    out.print(listing)
    if len(ids) > most:
        say("There are more: raise --limit, or choose with --key or --actor.", "dim")


def cancel(
    context: typer.Context,
    message_ids: Annotated[list[str] | None, typer.Argument(metavar="[MESSAGE_ID]...")] = None,
    key: KeyOption = None,
    actor: ActorOption = None,
    discard: Annotated[
        bool, typer.Option("--discard", help="Delete them without a worker. Results and groups are left unsettled.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Cancel waiting jobs. Workers skip them, so that results, groups and Deduplicate keys settle."""
    if bool(message_ids) == bool(key or actor):
        raise CommandError("Choose the jobs by their ids, or with --key or --actor, and not both ways.", Exit.USAGE)
    directory = place_of(context).open()
    ids: Iterable[str]
    if message_ids:
        found = {message_id: waiting.ids_of(directory, message_id) for message_id in message_ids}
        if missing := [message_id for message_id in found if not found[message_id]]:
            raise CommandError(f"Not waiting: {', '.join(map(repr, missing))}. Nothing was changed.")
        ids, count = [job for jobs in found.values() for job in jobs], len(found)
    else:
        ids, count = waiting.find(directory, key, actor), waiting.count(directory, key, actor)
    if not count:
        raise CommandError(f"No job waits{_selection(key, actor)}.")

    verb = "Discard" if discard else "Cancel"
    confirm(f"{verb} {counted(count, 'waiting job')}{_selection(key, actor)}? This cannot be undone.", yes=yes)
    ended, running = waiting.cancel(directory, ids, discard=discard)
    if as_json:
        print_json({"discarded" if discard else "cancelled": ended, "running": running})
    else:
        say(f"{'Discarded' if discard else 'Cancelled'} {counted(ended, 'job')}.")
    if running:
        warn(f"{counted(running, 'job')} had started, and could not be stopped.")
    paused = [control.actor for control in controls_in_force(directory).values() if control.actor]
    if paused and not discard and actor in (None, *paused):
        warn("The cancelled jobs of a paused actor are skipped once it is resumed.")
    if not ended:
        raise typer.Exit(Exit.NO)


def _selection(key: str | None, actor: str | None) -> str:
    return (f" on key {readable_key(key)!r}" if key else "") + (f" for actor {actor!r}" if actor else "")
