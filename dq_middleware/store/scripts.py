"""Loads the Lua scripts. A line `--include NAME` stands for `include/NAME.lua`, the first time."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)


class Script(NamedTuple):
    source: str
    sha: str


def _read(name: str, included: set[str]) -> str:
    if name in included:
        return ""
    included.add(name)
    text = (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda found: _read(f"include/{found[1]}", included), text)


@cache
def script(name: str) -> Script:
    source = _read(name, set())
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
