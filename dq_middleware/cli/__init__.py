"""The `dqm` command."""


def main() -> None:
    # The demo's workers import this package too, and have no use for typer.
    from .commands import run

    run()
