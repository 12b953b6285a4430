"""Puts the commands together, and turns errors into one line and an exit code."""

import sys

import typer

from ..errors import ConfigurationError, StoreError
from .demo.show import demo
from .terminal import CommandError, Exit, err, plain

# typer's own tracebacks show local variables, and so URLs with their passwords.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.callback()(lambda: None)


def run() -> None:
    try:
        app(prog_name="dqm")
    except (CommandError, ConfigurationError, StoreError) as error:
        err.print(plain(str(error), "red"), soft_wrap=True)
        if isinstance(error, CommandError):
            sys.exit(error.code)
        sys.exit(Exit.UNAVAILABLE if isinstance(error, StoreError) else Exit.USAGE)
