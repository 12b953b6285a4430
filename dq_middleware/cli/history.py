"""`dqm history`, which lists how jobs have ended."""

from typing import Annotated, cast

import typer

from ..phrases import cause_phrase, rough
from ..records.ended_jobs import EndState
from .options import ActorOption, Json, Rows, control_of, text_option
from .terminal import print_ids, print_json, say, table


def history(
    context: typer.Context,
    actor: ActorOption = None,
    state: Annotated[
        str | None, text_option("--state", "STATE", "Select jobs in this state: skipped, cancelled or failed.")
    ] = None,
    most: Rows = 30,
    as_json: Json = False,
) -> None:
    """List skipped, cancelled and failed jobs, newest first."""
    jobs = control_of(context).history(actor=actor, state=cast(EndState | None, state), limit=most)
    if as_json:
        return print_json({"jobs": jobs})
    if not jobs:
        return say("The history has no such job. It does not record those that succeed.")
    rows = ((job.message_id, job.actor, rough(job.age), job.state, cause_phrase(job)) for job in jobs)
    return print_ids(table("MESSAGE|ACTOR|>AGE|STATE|CAUSE", rows))
