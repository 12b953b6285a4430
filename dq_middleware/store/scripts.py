"""Joins a Lua script with the modules that it requires, and puts its arguments in order.

| In a Lua file | Meaning |
|---|---|
| `require('room.jobs')` | The module `lua/lib/room/jobs.lua`. It is built when a call first needs it. |
| `require('kinds.' .. name)` | One of the modules in that folder, so the script gets all of them |
| `require('constants.State')` | That class in Python. `State.ALL` joins its values. |
| `require('traits.r')` | The `Kind` with that letter |
| `--arg NAME TYPE` | An argument. Python passes it by that name, and Lua reads `args.NAME`. |
| `--writes` | A script in `admin/` needs this in order to write. Redis runs the others there read-only. |

The scripts `migration/NAME` and the modules `migration.NAME` are in `migration/lua/`.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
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
_REQUIRE = re.compile(r"require\('([\w.]+)'")
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)

# Redis runs the whole script for each call. One function has all the modules, so those that go unused cost nothing.
_MODULES = """\
local built, require = {{}}, nil
local function build(name, length)
{branches}
end
function require(name)
  local module = built[name]
  if module then return module end
  module = build(name, #name)
  built[name] = module
  return module
end
"""


class Script:
    def __init__(self, name: str, text: str | None = None) -> None:
        """`text` is for a script that has no file."""
        text = text or _file(name, "").read_text(encoding="utf-8")
        modules = _modules_of(text)
        types = {each: _TYPES[kind] for each, kind in _ARGUMENT.findall("\n".join([text, *modules.values()]))}
        self.name = name
        self.is_read_only = name.startswith("admin/") and "\n--writes\n" not in text
        fields = [f"{each} = {types[each][1].format(f'ARGV[{index}]')}" for index, each in enumerate(types, 1)]
        fields += ["root = KEYS[1]", "is_read_only = true"] if self.is_read_only else ["root = KEYS[1]"]
        joined = _MODULES.format(branches=_branches(modules)) + f"local args = {{{', '.join(fields)}}}\n{text}"
        self.source = _COMMENT.sub("", joined)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self._names, self._in_order = types.keys(), itemgetter(*types)
        self._encoders = [(index, encode) for index, (encode, _) in enumerate(types.values()) if encode]

    def encode(self, values: Mapping[str, Any]) -> list[Argument]:
        if values.keys() != self._names:
            raise TypeError(f"Script {self.name} lacks, or does not take, {sorted(values.keys() ^ self._names)}")
        encoded = list(self._in_order(values))
        for index, encode in self._encoders:
            encoded[index] = "" if encoded[index] is None else encode(encoded[index])
        return encoded

    def index_of(self, argument: str) -> int:
        return list(self._names).index(argument)


script = cache(Script)


def build_job_scripts() -> list[Script]:
    """Builds in advance the scripts that jobs need, which every thread would otherwise do on its first job."""
    return [script(f"worker/{name}") for name in ("admit", "admit_early", "enter", "release", "wake", "report_cost")]


def _modules_of(text: str) -> dict[str, str]:
    """Returns the text of each module that a script requires, directly or not."""
    modules: dict[str, str] = {}
    wanted = _REQUIRE.findall(text)
    for name in wanted:
        if name.endswith("."):
            wanted += _modules_in(name[:-1])
        elif name not in modules:
            modules[name] = _module(name)
            wanted += _REQUIRE.findall(modules[name])
    return modules


def _modules_in(folder: str) -> list[str]:
    names = {"traits": list(kinds.KINDS), "kinds": [kind.name for kind in kinds.KINDS.values()]}
    return [f"{folder}.{name}" for name in names[folder]]


@cache
def _module(name: str) -> str:
    folder, _, last = name.partition(".")
    if folder == "traits":
        traits = {field: value for field, value in kinds.KINDS[last]._asdict().items() if value is not False}
        return f"return {_literal(traits)}\n"
    if folder != "constants":
        return _file(name.replace(".", "/"), "lib/").read_text(encoding="utf-8")
    values = {each: value for each, value in vars(_CONSTANTS[last]).items() if each.isupper() and each != "KINDS"}
    if last in ("Kind", "Action", "State"):
        values["ALL"] = "".join(values.values())
    return f"return {_literal(values)}\n"


def _file(name: str, folder: str) -> Traversable:
    if name.startswith("migration/"):
        return files(__package__).joinpath(f"migration/lua/{folder}{name.partition('/')[2]}.lua")
    return files(__package__).joinpath(f"lua/{folder}{name}.lua")


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name} = {_literal(each)}' for name, each in value.items())}}}"
    return f"{{{', '.join(map(_literal, value))}}}" if isinstance(value, tuple) else json.dumps(value)


def _branches(modules: Mapping[str, str]) -> str:
    """Returns Lua that runs the module called `name`. It goes by the name's length first, which saves comparisons."""
    lengths = sorted(set(map(len, modules)))
    if len(lengths) == 1:
        return "".join(f"if name == '{name}' then\n{text}end\n" for name, text in modules.items())
    middle = lengths[len(lengths) // 2]
    shorter = _branches({name: text for name, text in modules.items() if len(name) < middle})
    longer = _branches({name: text for name, text in modules.items() if len(name) >= middle})
    return f"if length < {middle} then\n{shorter}else\n{longer}end\n"
