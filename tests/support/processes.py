"""The machine's processes, as `ps` lists them."""

import subprocess
from typing import NamedTuple

from .servers import program


class Process(NamedTuple):
    parent: int
    group: int
    is_zombie: bool


def all_processes():
    """By process id."""
    table = subprocess.check_output([program("ps", "procps"), "-A", "-o", "pid=,ppid=,pgid=,stat="], text=True)
    rows = map(str.split, table.splitlines())
    return {int(pid): Process(int(parent), int(group), state[0] == "Z") for pid, parent, group, state in rows}


def descendants(pid):
    """Their ids, with zombies."""
    processes, found = all_processes(), [pid]
    for parent in found:
        found.extend(child for child, each in processes.items() if each.parent == parent)
    return found[1:]


def living(pids):
    processes = all_processes()
    return [pid for pid in pids if pid in processes and not processes[pid].is_zombie]
