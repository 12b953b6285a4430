"""Runs `dqm demo` in a folder of its own."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ..support.polling import wait_until

LAYERS = ["RateLimited", "UniqueJob", "WithoutOverlapping", "ThrottlesExceptions", "Timeout"]


class Demo:
    def __init__(self, folder):
        self.scratch, self.log = folder / "scratch", folder / "output"
        self.scratch.mkdir()
        self.process = None

    def start(self, *flags, **env):
        env = os.environ | {"TMPDIR": str(self.scratch), "COLUMNS": "200", "DQ_ALLOW_DATA_LOSS": "", **env}
        with open(self.log, "wb") as log:
            command = [sys.executable, "-m", "dq_middleware", "demo", *flags]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        return self

    def finish(self, code):
        assert self.process.wait(120) == code, self.log.read_text()
        wait_until(lambda: not self.children(), 10, self.children)
        return self.log.read_text()

    def verdicts(self):
        return dict(re.findall(r"^(\w+) .* (kept|BROKEN) *$", self.log.read_text(), re.MULTILINE))

    def children(self):
        """The processes that work in the demo's folder. Only Linux tells."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with suppress(OSError):
                found += [link.parent.name] * os.readlink(link).startswith(str(self.scratch))
        return found

    def wait_for_jobs(self):
        wait_until(lambda: any(path.stat().st_size for path in self.scratch.glob("*/journal")), 90, self.log.read_text)
        assert len(self.children()) >= 3 or sys.platform != "linux"

    def keeps_all_promises(self):
        output = self.finish(0)
        assert self.verdicts() == dict.fromkeys(LAYERS, "kept")
        assert "40 ran" in output
        assert "3 failed, 5 refused, then 1 ran" in output
        assert list(self.scratch.iterdir()) == []
        return output
