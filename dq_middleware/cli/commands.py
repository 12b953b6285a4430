"""Puts the commands together, and turns errors into one line and an exit code."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from ..core.errors import ConfigurationError, ScriptError, StoreError
from . import controls, repairs, status, waiting
from .check import check
from .demo.show import demo
from .options import Place
from .terminal import CommandError, Exit, err, plain
from .why import why

# typer's own tracebacks show local variables, and so URLs with their passwords.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo, check, status.status, status.top, why,
    controls.limit, controls.pause, controls.resume, repairs.unlock, repairs.reset,
)  # fmt: skip
for command in _COMMANDS:
    app.command()(command)

waiting_app = typer.Typer(no_args_is_help=True, help="List or cancel waiting jobs.")
waiting_app.command("list")(waiting.list_jobs)
waiting_app.command("cancel")(waiting.cancel)
app.add_typer(waiting_app, name="waiting")


@app.callback()
def choose_place(
    context: typer.Context,
    redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: DQ_REDIS_URL, else DQ_BROKER_URL, else the local Redis.")
    ] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Default: DQ_NAMESPACE, else dramatiq.")] = None,
    app: Annotated[
        str | None, typer.Option(metavar="MODULE", help="Take both from this app, as for Sentinel or a Cluster.")
    ] = None,
) -> None:
    """See and steer the limits, locks and waiting jobs of dq_middleware."""
    is_given = (redis_url, namespace, app) != (None, None, None)
    if is_given and context.invoked_subcommand in ("check", "demo"):
        raise CommandError(
            f"`dqm {context.invoked_subcommand}` takes no --redis-url, --namespace or --app.", Exit.USAGE
        )
    if app is not None and (redis_url, namespace) != (None, None):
        raise CommandError("--app stands in for --redis-url and --namespace; give one or the other.", Exit.USAGE)
    context.obj = Place(redis_url, namespace, app)


def run(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="dqm")
    except (CommandError, ConfigurationError, ScriptError, StoreError) as error:
        err.print(plain(str(error), "red"), soft_wrap=True)
        if isinstance(error, CommandError):
            sys.exit(error.code)
        sys.exit(Exit.USAGE if isinstance(error, ConfigurationError) else Exit.UNAVAILABLE)
