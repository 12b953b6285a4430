"""`dqm history` and `dqm actions`, which list the jobs that did not succeed and the changes that operators made."""

from typing import Annotated, cast

import typer

from ..phrases import cause_phrase, rough
from ..records.jobs import EndState
from .options import ActorOption, Json, Rows, control_of, text_option
from .terminal import out, print_ids, print_json, say, table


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


def actions(context: typer.Context, most: Rows = 30, as_json: Json = False) -> None:
    """List the changes that operators have made, newest first."""
    found = control_of(context).actions(limit=most)
    if as_json:
        return print_json({"actions": found})
    if not found:
        return say("No change has been made.")
    rows = (
        (rough(each.age), each.by, each.command, each.subject, each.result or each.error or "not finished", each.reason)
        for each in found
    )
    return out.print(table(">AGE|BY|COMMAND|ON|RESULT|REASON", rows))
