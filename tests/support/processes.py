"""The machine's processes, as `ps` lists them."""

import subprocess
from typing import NamedTuple

from .servers import program


class Process(NamedTuple):
    parent: int
    group: int
    is_zombie: bool
    is_companion: bool


def all_processes():
    """By process id."""
    table = subprocess.check_output([program("ps", "procps"), "-A", "-ww", "-o", "pid=,ppid=,pgid=,stat=,args="])
    rows = (line.split(maxsplit=4) for line in table.decode(errors="replace").splitlines())
    return {
        int(pid): Process(int(parent), int(group), state[0] == "Z", "companion_main.py" in "".join(command))
        for pid, parent, group, state, *command in rows
    }


def descendants(pid, *, with_companions=False):
    """Their ids, with zombies. A companion, which renews a process's leases, belongs to no job."""
    processes, found = all_processes(), [pid]
    for parent in found:
        found.extend(child for child, each in processes.items() if each.parent == parent)
    return [each for each in found[1:] if with_companions or not processes[each].is_companion]


def living(pids):
    processes = all_processes()
    return [pid for pid in pids if pid in processes and not processes[pid].is_zombie]
