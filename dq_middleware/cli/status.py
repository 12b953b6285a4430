"""`dqm status`, `top` and `health`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from ..control import Control, Health, Status
from ..core.errors import NewerFormatError, StoreError
from ..core.wording import counted
from ..phrases import working_limit_sentence
from ..sentences.health import all_clear, finding_sentences
from . import tables
from .options import Json, OptionalKeyArgument, control_of
from .terminal import Exit, out, plain, print_json, warn

_ROWS_PER_TABLE = 30
_ADAPTED_SHOWN = 5
_REFRESH_SECONDS = 1


def status(
    context: typer.Context,
    key: OptionalKeyArgument = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Search all of Redis instead of taking a sample, and show every row.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show limits, waiting jobs, job sets, locks, pauses and overrides."""
    control = control_of(context)
    found = control.status(key, everything=everything)
    if as_json:
        print_json(found)
    else:
        out.print(report(control, found, rows=None if everything else _ROWS_PER_TABLE))


def top(context: typer.Context, as_json: Json = False) -> None:
    """Show the status and refresh it every second, until Ctrl-C."""
    control = control_of(context)
    looks = control.watch()

    def watch(show: Callable[[Status], object], complain: Callable[[str], object]) -> None:
        with suppress(KeyboardInterrupt):
            while True:
                try:
                    show(next(looks))
                except NewerFormatError:
                    raise
                except StoreError as error:
                    complain(f"Trying again. {error}")
                time.sleep(_REFRESH_SECONDS)

    if as_json:
        return watch(print_json, warn)
    if not out.is_terminal or out.is_dumb_terminal:
        return watch(lambda found: out.print(report(control, found, rows=_ROWS_PER_TABLE), ""), warn)
    with Live(console=out, screen=True, auto_refresh=False) as live:
        watch(
            lambda found: live.update(report(control, found, height=out.height), refresh=True),
            lambda text: live.update(plain(text, "red"), refresh=True),
        )


def health(context: typer.Context, as_json: Json = False) -> None:
    """Say what needs attention, and exit with 1 if anything does."""
    found = control_of(context).health()
    if as_json:
        print_json(found)
    else:
        out.print(*_finding_lines(found) or [plain(f"Nothing is wrong. {all_clear(found)}")], sep="\n", soft_wrap=True)
    if found.findings:
        raise typer.Exit(Exit.NO)


def _finding_lines(found: Health) -> list[Text]:
    return [plain(str(text), "red" if each.is_serious else "yellow") for each, text in finding_sentences(found)]


def report(control: Control, found: Status, *, rows: int | None = None, height: int | None = None) -> Group:
    """Lays out the status. Each table has at most `rows` rows, or all are cropped to a screen of `height` lines."""
    sections: list[tuple[Callable[..., RenderableType], Sequence[Any]]] = [
        (tables.controls_table, found.controls),
        (tables.backlogs_table, found.actors),
        (tables.sets_table, found.job_sets),
        (tables.limits_table, found.limits),
        (tables.tenants_table, tables.waiting_tenants(found.limits)),
        (tables.holders_table, tables.running_holders(found.limits)),
    ]
    sections = [(draw, items) for draw, items in sections if items]
    totals = [
        f"{counted(found.waiting, 'job')} waiting",
        f"{counted(found.locks, 'lock')} held",
        f"{counted(found.tripped, 'throttle')} tripped",
    ]
    parts: list[RenderableType] = [
        Text.assemble(plain(found.namespace, "bold"), plain(f"  {control.server}", "dim")),
        Text(", ".join(totals)),
    ]
    if not found.complete:
        parts.append(Text("The limits are a sample: see `dqm status KEY` or `dqm status --all`.", "yellow"))
    if not found.has_all_controls:
        parts.append(Text("The controls are a sample: see `dqm status KEY` or `dqm status --all`.", "yellow"))
    if found.active_sets > len(found.job_sets):
        parts.append(Text(f"{found.active_sets:,} job sets are active: see `dqm sets`.", "dim"))
    for line in _finding_lines(control.health(found)):
        # On a screen, a line that wraps would push the tables off it.
        line.no_wrap, line.overflow = height is not None, "ellipsis" if height else "fold"
        parts.append(line)
    for limit in [each for each in found.limits if each.working_max][:_ADAPTED_SHOWN]:
        parts.append(plain(working_limit_sentence(limit), "yellow"))
    if height is not None:
        rows = _rows_that_fit([len(items) for _, items in sections], height - len(parts))
    for draw, items in sections:
        parts += ["", draw(items[:rows], is_cropped=height is not None)]
        if rows is not None and len(items) > rows:
            parts.append(Text(f"and {len(items) - rows:,} more", "dim"))
    return Group(*parts)


def _rows_that_fit(sizes: list[int], lines: int) -> int:
    """Returns how many rows per table fit, allowing for each table's gap, heading and "and N more" line."""
    fitting = (rows for rows in range(lines, 0, -1) if sum(2 + min(size, rows + 1) for size in sizes) <= lines)
    return next(fitting, 1)
