"""`dqm cancel`."""

from typing import Annotated

import typer

from ..sentences.jobs import cancel_sentence
from .options import Json, MessageId, Reason, control_of
from .terminal import CommandError, print_json, say


def cancel(
    context: typer.Context,
    message_id: MessageId,
    reason: Reason = "",
    as_json: Json = False,
    # This command asks for no confirmation, but users of the other commands will type --yes anyway.
    _: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
) -> None:
    """Cancel one job.

    The job may be waiting, running or still on the broker. This command does not ask for confirmation.
    """
    job = control_of(context).cancel(message_id, reason=reason)
    if as_json:
        print_json(job)
    if job.ended:
        raise CommandError(f"{job.message_id}: {cancel_sentence(job)}")
    if not as_json:
        say(f"{job.message_id}: {cancel_sentence(job)}")
