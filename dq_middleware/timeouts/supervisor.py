"""The worker's handle on a supervisor, the process that starts a child and kills it. See `supervisor_main`."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe

from dramatiq.threading import Interrupt

from ..core.logs import logger
from ..core.no_forks import no_forks
from .interrupts import shielded
from .supervisor_main import kill_group, stop_signals
from .threads import WAIT_SLICE

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from supervisor_main import main; main(*sys.argv[2:])"
# The kernel cannot end a process that waits for a dead disk, and that must not keep the worker from exiting.
_STOP_SECONDS = 5.0


def clock_tick() -> int:
    """Returns the current time in clock ticks, the unit in which Linux records when a process started."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK") // 10**9
    return 0


def next_clock_tick() -> int:
    """Waits for the next clock tick, in which no process has started yet, and returns it."""
    time.sleep(1 / os.sysconf("SC_CLK_TCK"))
    return clock_tick()


class Supervisor:
    def __init__(self, command: Sequence[str], descriptors: Sequence[int]) -> None:
        """Starts a supervisor that runs `command` as its child. The child inherits `descriptors`."""
        self.is_stopped = False
        with no_forks:
            self._start(command, descriptors)
        # A stop signal that is sent to every process can kill the supervisor before it has blocked that signal.
        while not self._wait_for("started") and -self._process.wait() in stop_signals():
            with no_forks:
                self._start(command, descriptors)

    def _start(self, command: Sequence[str], descriptors: Sequence[int]) -> None:
        self._reported: dict[str, list[int]] = {}
        self._is_gone = False
        (requests, self._requests), (self._reports, reports) = Pipe(duplex=False), Pipe(duplex=False)
        with requests, reports:
            arguments = [os.path.dirname(__file__), os.getpid(), reports.fileno(), ",".join(map(str, descriptors))]
            self._process = subprocess.Popen(
                [sys.executable, "-ISBc", _PROGRAM, *map(str, arguments), *command],
                stdin=requests.fileno(),
                pass_fds=(reports.fileno(), *descriptors),
                start_new_session=True,
            )

    def _request(self, line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self._requests.fileno(), f"{line}\n".encode())

    def _read_reports(self, seconds: float) -> None:
        if not self._is_gone and self._reports.poll(seconds):
            lines = os.read(self._reports.fileno(), 65536).decode().splitlines()
            self._is_gone = not lines
            for verb, *numbers in map(str.split, lines):
                self._reported[verb] = list(map(int, numbers))

    def _wait_for(self, verb: str) -> bool:
        while verb not in self._reported and not self._is_gone:
            self._read_reports(WAIT_SLICE)
        return verb in self._reported

    def signal_child(self, number: int) -> None:
        self._request(f"signal {number:d}")

    def has_child_exited(self) -> bool:
        self._read_reports(0)
        return "exited" in self._reported or self._is_gone

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    @property
    def exit_code(self) -> int:
        """The child's exit code, after `kill`. It is the supervisor's exit code if the supervisor died first."""
        return self._reported["exited"][0] if "exited" in self._reported else self._process.returncode

    def kill(self, spared_ticks: range) -> None:
        """Kills the child and its descendants, and returns when they are dead.

        An interrupt is also delayed until then, since it would free the job's locks.
        """
        with shielded():
            try:
                self._request(f"kill {spared_ticks.start} {spared_ticks.stop}")
                if not self._wait_for("killed"):
                    self._process.wait()
            except Interrupt:
                self.kill(spared_ticks)
                raise
            if self._reported.get("killed"):
                logger.warning(
                    "Processes %s of a job run as another user, and cannot be killed.", self._reported["killed"]
                )
            elif "exited" not in self._reported and "started" in self._reported:
                # The supervisor itself was killed.
                kill_group(self._reported["started"][0])

    def stop(self) -> None:
        """Kills every process, whichever job started it. Any thread may call this."""
        self.is_stopped = True
        self._request("stop")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
