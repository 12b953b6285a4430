"""What docs/design.md says of the code's structure."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dq_middleware.store.scripts import _read, script

ROOT = Path(__file__).parents[1]
LUA = ROOT / "dq_middleware" / "store" / "lua"
SCRIPTS = sorted(
    f"{path.parent.name}/{path.stem}" for folder in ("worker", "admin") for path in LUA.glob(f"{folder}/*")
)

COOLDOWN_LAYER = """
from dataclasses import dataclass

from ..core.built_in import BlockingGuard
from ..core.keys import Key
from ..core.kinds import COOLDOWN
from ..core.rules import microseconds


@dataclass(frozen=True)
class Cooldown(BlockingGuard):
    seconds: float
    key: Key = None

    def _rule(self):
        return self._blocking_rule(COOLDOWN, span=microseconds(self.seconds))
"""
COOLDOWN_LUA = """
local cooldown = {keeps_order = true}

function cooldown.check(guard)
  local ends = tonumber(call('GET', guard.state)) or 0
  if ends > now then return ends end
end

function cooldown.take(guard)
  call('SET', guard.state, int(now + guard.span), 'PX', ttl(guard.span))
  return 'start'
end

function cooldown.settle(guard)
  call('DEL', guard.state)
  notify(guard)
end

function cooldown.describe(guard, row)
  local ends = cooldown.check(guard)
  if ends then row.state, row.room_in = 'full', seconds_until(ends) end
end
"""
COOLDOWN_APP = """
import dramatiq
from dramatiq.brokers.stub import StubBroker

from dq_middleware import JobMiddleware, Skip
from dq_middleware.layers.cooldown import Cooldown
from dq_middleware.middleware import app_of
from dq_middleware.store.admin.directory import Directory
from dq_middleware.store.admin.survey import Survey
from dq_middleware.testing import Harness

dramatiq.set_broker(broker := StubBroker([JobMiddleware()]))


@dramatiq.actor(middleware=[Cooldown(30, "{user}"), Skip(lambda job: job.arguments["is_skipped"])])
def greet(user, is_skipped=False):
    pass


with Harness() as dq:
    sent = [greet.send("ann", True), greet.send("ann"), greet.send("ann"), greet.send("ann"), greet.send("bob")]
    dq.advance(10)
    connection = app_of(broker).connection
    limits = Survey(connection).look(Directory(connection)).limits
    print([(each.kind, each.key, each.waiting, each.room_in) for each in limits])
    dq.advance(100)
    print([dq[message].starts for message in sent])
"""


@pytest.fixture
def copy(tmp_path):
    """A copy of the package, to change."""
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return Path(shutil.copytree(ROOT / "dq_middleware", tmp_path / "dq_middleware"))


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def run_beside(copy, *command):
    env = os.environ | {"PYTHONPATH": str(copy.parent)}
    return subprocess.run([sys.executable, *command], cwd=copy.parent, env=env, capture_output=True, text=True)


def test_a_guard_is_one_python_file_one_lua_file_and_one_line(copy):
    append(copy / "layers" / "cooldown.py", COOLDOWN_LAYER)
    append(copy / "store" / "lua" / "guards" / "cooldown.lua", COOLDOWN_LUA)
    append(copy / "core" / "kinds.py", 'COOLDOWN = _register("k", Kind("cooldown"))\n')
    done = run_beside(copy, "-c", COOLDOWN_APP)

    assert done.stdout.splitlines() == [
        "[('cooldown', 'ann', 2, 20), ('cooldown', 'bob', 0, 20)]",
        "[[], [0.0], [30.0], [60.0], [0.0]]",
    ], done.stderr


@pytest.mark.parametrize(
    ("module", "line", "broken"),
    [
        ("execution/executor.py", "from ..adapters import broker", "Imports point down BROKEN"),
        ("timeouts/threads.py", "from ..store import ids", "Imports point down BROKEN"),
        ("worker/completer.py", "from .runtime import WorkerRuntime", "No cycle inside any package BROKEN"),
    ],
)
def test_lint_refuses_an_import_that_points_up_even_for_typing(copy, module, line, broken):
    append(copy / module, f"from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    {line}\n")
    done = run_beside(copy, str(Path(sys.executable).with_name("lint-imports")), "--no-cache")

    assert done.returncode == 1
    assert broken in done.stdout


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_reads_by_name_each_argument_that_it_declares(name):
    declarations, text = script(name).source.partition("\n")[0], _read(name, set())

    assert "ARGV" not in text
    assert set(re.findall(r"(\w+) = ", declarations)) - {"args"} <= set(re.findall(r"\bargs\.(\w+)", text))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_defines_each_function_before_it_is_called(name):
    """Lua would fail only on the path that makes the call, which may be a rare one."""
    code = re.sub(r"--.*", "", script(name).source)

    for function in re.findall(r"^local function (\w+)", _read(name, set()), re.MULTILINE):
        first = re.search(rf"(function )?lib\.{function}\b", code)
        assert first is None or f"function lib.{function}(" in code, function


def test_a_script_builds_a_function_only_where_it_may_be_called():
    quick, _, slow = script("worker/release").source.partition("if not earlier and lib.is_quiet(")

    assert "function rate.settle(" in quick
    assert "function rate.check(" not in quick
    assert "function rate.check(" in slow
    assert "function rate.describe(" not in script("worker/wake").source


@pytest.mark.parametrize(("arguments", "named"), [({}, "span"), ({"span": 1, "spam": 1}, "spam")])
def test_a_missing_or_unknown_argument_is_named(arguments, named):
    base = {"caller": "a", "call_number": 1, "clock": None, "overfills": False}
    with pytest.raises(TypeError, match=named):
        script("worker/hold").encode(base | {"starts": [], "id": "", "number": 1, "earlier_start": 0} | arguments)


@pytest.mark.parametrize("name", SCRIPTS)
def test_no_variable_has_a_functions_name(name):
    """The loader would take each use of it for the function."""
    code = re.sub(r"--.*", "", _read(name, set()))
    declarations = re.findall(r"local (?!function)([\w, ]+)|function[\w. ]*\((.*?)\)|for ([\w, ]+?) (?:in|=) ", code)
    variables = set(re.findall(r"\w+", " ".join(map(" ".join, declarations))))

    assert variables & set(re.findall(r"^local function (\w+)", code, re.MULTILINE)) == set()
