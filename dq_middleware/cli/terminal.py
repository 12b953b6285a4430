"""The output and the prompts of `dqm`. Users' text is never interpreted as markup or as terminal codes.

Everything is printed through `plain` or `print_json`, which mask secrets.
"""

import json
import sys
from collections.abc import Iterable
from dataclasses import is_dataclass
from enum import IntEnum

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.masking import argument_without_secrets, field_without_secrets, without_secrets
from ..phrases import printable

# Output to a pipe or a file is not wrapped.
out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 100_000)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


class Exit(IntEnum):
    #: Nothing was found, the operator declined, `check` has warnings, or the demo saw a promise broken.
    NO = 1
    USAGE = 2
    UNAVAILABLE = 3


class CommandError(Exception):
    def __init__(self, message: str, code: Exit = Exit.NO) -> None:
        super().__init__(message)
        self.code = code


def plain(text: str, style: str = "") -> Text:
    return Text(printable(without_secrets(text)), style)


def say(text: str, style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def warn(text: str) -> None:
    err.print(plain(text, "yellow"), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(_as_data(value)), flush=True)


def _as_data(value: object, field: str = "") -> object:
    """Converts records to JSON data without secrets. `field` is the name under which the value is printed."""
    if isinstance(value, int | float | None):
        return value
    if field == "kwargs":
        return argument_without_secrets(value)
    if isinstance(value, list | tuple):
        return [argument_without_secrets(each) if field == "args" else _as_data(each, field) for each in value]
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {_as_data(name): _as_data(each, name) for name, each in value.items()}
    return field_without_secrets(field, value if isinstance(value, str) else repr(value))


def table(headings: str, rows: Iterable[Iterable[str | Text]], *, is_cropped: bool = False) -> Table:
    """Builds a table. In `headings`, `|` separates the columns, and a leading `>` aligns a column to the right."""
    grid = Table(box=None, pad_edge=False, header_style="bold dim")
    for heading in headings.split("|"):
        grid.add_column(
            heading.lstrip(">"),
            justify="right" if heading.startswith(">") else "left",
            overflow="ellipsis" if is_cropped else "fold",
        )
    for row in rows:
        cells = [cell if isinstance(cell, Text) else plain(cell) for cell in row]
        for cell in cells:
            cell.no_wrap = is_cropped
        grid.add_row(*cells)
    return grid


def print_ids(listing: Table) -> None:
    """Prints a table whose first column has message ids. The ids are never wrapped, so that they can be copied."""
    listing.columns[0].no_wrap = True
    out.print(listing)


def confirm(question: str, *, yes: bool) -> None:
    """Asks the question unless `yes` is set, and raises `CommandError` if the operator does not agree."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise CommandError(f"{question} There is no terminal to ask at: pass --yes.", Exit.USAGE)
    err.print(plain(f"{question} [y/N] "), end="", soft_wrap=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.")
