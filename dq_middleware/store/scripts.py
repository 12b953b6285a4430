"""Builds the Lua scripts from their files, and puts their arguments in order.

| In a Lua file | Meaning |
|---|---|
| `--arg NAME TYPE` | An argument. Python passes it by that name, and Lua reads `args.NAME`. |
| `--include NAME` | The text of `lib/NAME.lua`, unless it has been included already |
| `--kinds at_start`, `--kinds at_send` | The files in `guards/` of the kinds without, or with, `acts_at_send` |
| `--writes` | A script in `admin/` needs this in order to write. Redis runs the others there read-only. |
| `--slow path` | Most calls return above this line, so functions that only the rest needs are moved down to it. |
| `IS_READ_ONLY` | Whether the script is one of those |
| `Kind.RATE`, `State.IN_LINE` and so on | The value of that constant in Python. `State.ALL` joins them all. |
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from operator import itemgetter
from typing import Any, TypeAlias

from ..core import kinds
from ..core.rules import Action, microseconds
from .format import Format, Key, Mark, Pending, Refusals, State

Argument: TypeAlias = str | bytes | int


# For each type: the function that encodes a value (None sends it unchanged), and the Lua that reads it. A `list` is
# given as its items, each already JSON. A number or duration may be None, which is nil in Lua. A duration is in seconds
# in Python, and in microseconds in Lua.
_TYPES: dict[str, tuple[Callable[[Any], Argument] | None, str]] = {
    "text": (None, "{}"),
    "number": (str, "tonumber({})"),
    "duration": (microseconds, "tonumber({})"),
    "flag": (int, "{} == '1'"),
    "json": (json.dumps, "cjson.decode({})"),
    "list": (lambda items: f"[{','.join(items)}]", "{0} == '[]' and {{}} or cjson.decode({0})"),
}
_CONSTANTS = {"Kind": kinds} | {each.__name__: each for each in (Action, State, Mark, Key, Format, Pending, Refusals)}

_ARGUMENT = re.compile(r"^--arg (\w+) +(\w+)", re.MULTILINE)
_INCLUDE = re.compile(r"^--(include|kinds) (\w+)$", re.MULTILINE)
_COMMENT = re.compile(r"^ *--(?!slow path).*\n", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:local )?function (?:\w+\.)?(\w+)\((?:.* end|.*\n(?:(?: .*)?\n)*end)\n", re.MULTILINE)
# Matches a name that is not a field. It also matches strings and comments, so that they are left unchanged.
_NAME = re.compile(r"""'[^'\n]*'|"[^"\n]*"|--.*|(?<![\w.:])(\w+)\b(?! =[^=])""")
_CONSTANT = re.compile(rf"\b({'|'.join(_CONSTANTS)})\.([A-Z_]+)\b")


class Script:
    def __init__(self, name: str) -> None:
        text = _CONSTANT.sub(_constant, _read(name, set()))
        types = {argument: _TYPES[kind] for argument, kind in _ARGUMENT.findall(text)}
        self.is_read_only = name.startswith("admin/") and "\n--writes\n" not in text
        text = _COMMENT.sub("", text).replace("IS_READ_ONLY", json.dumps(self.is_read_only))
        fields = (f"{each} = {types[each][1].format(f'ARGV[{place}]')}" for place, each in enumerate(types, 1))
        self.name = name
        self.source = (
            f"local args = {{{', '.join(fields)}}}\n{_with_functions_in_a_table(_with_functions_where_needed(text))}"
        )
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self._names, self._in_order = types.keys(), itemgetter(*types)
        self._encoders = [(place, encode) for place, (encode, _) in enumerate(types.values()) if encode]

    def encode(self, values: Mapping[str, Any]) -> list[Argument]:
        if values.keys() != self._names:
            raise TypeError(f"Script {self.name} lacks, or does not take, {sorted(values.keys() ^ self._names)}")
        encoded = list(self._in_order(values))
        for place, encode in self._encoders:
            encoded[place] = "" if encoded[place] is None else encode(encoded[place])
        return encoded

    def place_of(self, argument: str) -> int:
        return list(self._names).index(argument)


script = cache(Script)


def build_job_scripts() -> None:
    """Builds in advance the scripts that jobs need.

    Each takes tens of milliseconds to build, which every thread of a worker would otherwise spend on its first job.
    """
    for name in ("admit", "release", "wake", "report_cost"):
        script(f"worker/{name}")


def _read(name: str, included: set[str]) -> str:
    if name in included:
        return ""
    included.add(name)

    def expand(found: re.Match[str]) -> str:
        if found[1] == "include":
            return _read(f"lib/{found[2]}", included)
        wanted = {letter: kind for letter, kind in kinds.KINDS.items() if kind.acts_at_send == (found[2] == "at_send")}
        return "".join(
            _read(f"guards/{kind.name}", included) + _registration(each, kind) for each, kind in wanted.items()
        )

    return _INCLUDE.sub(expand, (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8"))


def _with_functions_where_needed(text: str, built: str = "") -> str:
    """Drops the functions that a script never calls, and moves below `--slow path` those that only that path calls.

    Redis builds each function again on every call, and for most jobs that costs more than deciding their guards.
    """
    quick, _, rest = text.partition("--slow path\n")
    called = _called_functions(built + quick)
    others = "".join(found[0] for found in _FUNCTION.finditer(quick) if found[1] not in called)
    kept = _FUNCTION.sub(lambda found: found[0] if found[1] in called else "", quick)
    return kept + (rest and _with_functions_where_needed(others + rest, built + kept))


def _with_functions_in_a_table(text: str) -> str:
    """Turns each local function into a field, `lib.NAME`.

    Lua allows only 200 locals, and builds a function more slowly for each local that the function uses.
    """
    names = set(re.findall(r"^local function (\w+)", text, re.MULTILINE))
    text = re.sub(r"^local function ", "function ", text, flags=re.MULTILINE)
    return "local lib = {}\n" + _NAME.sub(lambda found: f"lib.{found[1]}" if found[1] in names else found[0], text)


def _called_functions(text: str) -> set[str]:
    """Returns the names that the script can reach. A call of one kind's `check` counts as a call of every kind's."""
    functions, called = [(found[1], found[0]) for found in _FUNCTION.finditer(text)], set[str]()
    reached = _FUNCTION.sub("", text)
    while named := set(re.findall(r"\w+", reached)) - called:
        called |= named
        reached = "".join(body for name, body in functions if name in named)
    return called


def _registration(letter: str, kind: kinds.Kind) -> str:
    traits = "".join(f"{kind.name}.{trait} = true\n" for trait, value in kind._asdict().items() if value is True)
    traits += f"{kind.name}.has_window = true\n" if kind.counts_starts else ""
    return f"KINDS.{letter} = {kind.name}\n{traits}"


def _constant(found: re.Match[str]) -> str:
    """Returns a constant's value as Lua text, since a Lua local would slow down each function that uses it."""
    values = {name: value for name, value in vars(_CONSTANTS[found[1]]).items() if name.isupper()}
    return repr("".join(values.values()) if found[2] == "ALL" else values[found[2]])
