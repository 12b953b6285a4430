"""The benchmarks call the store's scripts themselves, so a change to those calls can break them."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
from benchmarks.backlog import Backlog, now
from benchmarks.rig import Rig

contender, job, arity = sys.argv[1:]
with Rig(contender) as rig:
    backlog = Backlog(rig, job)
    backlog.admit(((n % 10,) * int(arity), now()) for n in range(30))
    print(backlog.waiting())
"""


@pytest.mark.usefixtures("redis_server")
@pytest.mark.parametrize(
    ("contender", "job", "arity", "waiting"), [("ours", "many_keys", 1, 20), ("fair", "many_tenants", 2, 30)]
)
def test_a_backlog_can_be_built(contender, job, arity, waiting):
    # It has a process of its own, since importing the benchmark's app replaces the global broker.
    command = [sys.executable, "-c", PROGRAM, contender, job, str(arity)]

    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[1])) == waiting
