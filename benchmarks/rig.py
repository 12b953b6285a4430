"""Starts a new Redis and real worker processes for one measurement."""

import asyncio
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self
from unittest.mock import patch

import dq_middleware
from tests.support.polling import wait_until
from tests.support.servers import RabbitServer, RedisServer, free_port

from .apps.probe import RECORD

OURS, FAIR, STOCK, DOCKET, BULLMQ = "ours", "fair", "stock", "pydocket", "bullmq"
QUOTAS, PLANS = "quotas", "plans"
ROOT = Path(__file__).parents[1]
HAS_BULLMQ = bool(shutil.which("node")) and (ROOT / "benchmarks/node_modules/bullmq").exists()
_NODE_APP = ["node", str(ROOT / "benchmarks/apps/bullmq.cjs")]
_SLOW_LOG = ("--slowlog-log-slower-than", "500", "--slowlog-max-len", "100000")


class Record(NamedTuple):
    n: int
    at: float
    pid: int
    value: float


class Rig:
    def __init__(self, contender: str = OURS, broker: str = "redis", **env: str) -> None:
        """`broker` is `redis`, `own redis` or `rabbitmq`."""
        self._broker = broker
        self.contender = contender
        self._env = env
        self._longest_script = 500
        self._workers: list[subprocess.Popen[bytes]] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            self.folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
            server = exits.enter_context(RedisServer(self.folder / "redis", *_SLOW_LOG))
            self.redis, self._url = server.client, server.url
            outside = {name: value for name, value in os.environ.items() if not name.startswith("DQ_")}
            own = {"DQ_BROKER_URL": server.url, "DQ_METRICS_PORT": str(free_port()), "BENCH_FOLDER": str(self.folder)}
            if self._broker != "redis":
                kind = RabbitServer if self._broker == "rabbitmq" else RedisServer
                own |= {
                    "DQ_BROKER_URL": exits.enter_context(kind(self.folder / "broker")).url,
                    "DQ_REDIS_URL": server.url,
                    # No contender's Redis writes to disk.
                    "DQ_ALLOW_DATA_LOSS": "1",
                }
            exits.enter_context(patch.dict(os.environ, outside | own | self._env, clear=True))
            exits.callback(self.stop)
            # Import the app again, so that it sends to this Redis.
            name = f"{__package__}.apps.{self.contender}"
            sys.modules.pop(name, None)
            if self.contender != BULLMQ:
                self.app: ModuleType = importlib.import_module(name)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def send(self, job: str, count: int, *arguments: object, first: int = 0) -> None:
        calls: Iterable[tuple[object, ...]] = ((n, *arguments) for n in range(first, first + count))
        if self.contender == DOCKET:
            asyncio.run(self.app.send(self._url, job, calls))
            return
        if self.contender == BULLMQ:
            subprocess.run([*_NODE_APP, "send", job, str(count)], check=True)
            return
        for call in calls:
            getattr(self.app, job).send(*call)

    def send_in_bulk(self, job: str, count: int, *, first: int = 0) -> None:
        if self.contender == BULLMQ:
            subprocess.run([*_NODE_APP, "send-in-bulk", job, str(count)], check=True)
        else:
            dq_middleware.send_many(map(getattr(self.app, job).message, range(first, first + count)))

    def boot(self, processes: int = 2, threads: int = 8, others: Sequence[list[str]] = ()) -> None:
        """Starts the workers and the commands in `others`. None of them begins its work before `go` is called."""
        for name in ("ready", "go"):
            (self.folder / name).unlink(missing_ok=True)
        if self.contender == BULLMQ:
            commands = [[*_NODE_APP, "work", str(threads)]] * processes
        elif self.contender == DOCKET:
            commands = [[sys.executable, "-m", self.app.__name__, str(threads)]] * processes
        else:
            commands = [[sys.executable, "-m", "dramatiq", self.app.__name__, f"-p{processes}", f"-t{threads}"]]
        with open(self.folder / "workers.log", "ab") as log:
            for command in [*commands, *others]:
                worker = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
                self._workers.append(worker)
        self.pids = [ready.pid for ready in self.wait_for("ready", processes + len(others))]

    def go(self) -> None:
        (self.folder / "go").touch()

    def stop(self) -> None:
        while self._workers:
            worker = self._workers.pop()
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    def count(self, name: str) -> int:
        path = self.folder / name
        return path.stat().st_size // RECORD.size if path.exists() else 0

    def records(self, name: str) -> list[Record]:
        """Returns the records with this name, sorted by time."""
        whole = (self.folder / name).read_bytes()[: self.count(name) * RECORD.size] if self.count(name) else b""
        return sorted(map(Record._make, RECORD.iter_unpack(whole)), key=lambda record: record.at)

    def forget(self, *names: str) -> None:
        for name in names:
            (self.folder / name).write_bytes(b"")

    def wait_until(self, condition: Callable[[], object], seconds: float = 300) -> None:
        wait_until(condition, seconds, lambda: (self.folder / "workers.log").read_text()[-3000:])

    def wait_for(self, name: str, count: int) -> list[Record]:
        self.wait_until(lambda: self.count(name) >= count)
        return self.records(name)

    def round_trips(self) -> int:
        """Returns Redis's count of reads so far. Redis counts one read per request, or per batch of requests."""
        return self.redis.info("stats")["total_reads_processed"]

    def commands(self) -> int:
        """Returns the number of commands that Redis has run, including those inside scripts."""
        return self.redis.info("stats")["total_commands_processed"]

    def unfinished(self, job: str) -> int:
        if self.contender == BULLMQ:
            return self.redis.llen(f"bull:{job}:wait")
        is_in_room = self.contender in (FAIR, PLANS)
        return self.redis.hlen("{dq:dramatiq}:v2:jobs" if is_in_room else "dramatiq:default.msgs")

    def calls(self, command: str) -> int:
        return self.redis.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def redis_cpu(self) -> float:
        cpu = self.redis.info("cpu")
        return cpu["used_cpu_sys"] + cpu["used_cpu_user"]

    def worker_cpu(self) -> float:
        """Returns the CPU seconds that the worker processes have used so far. It needs Linux."""
        # The user and system times are the 12th and 13th fields after the program's name.
        times = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in self.pids)
        return sum(int(ticks) for pair in times for ticks in pair) / os.sysconf("SC_CLK_TCK")

    def recorded_successes(self) -> int:
        last_page = self.redis.zrange("{dq:dramatiq}:v2:successes", -1, -1, withscores=True)
        return int(last_page[0][1]) if last_page else 0

    def worker_megabytes(self) -> float:
        """Returns the largest resident memory size among the worker processes."""
        sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, self.pids))])
        return max(map(int, sizes.split())) / 1024

    def longest_script_milliseconds(self) -> float:
        """Returns the duration of the longest script so far, and empties the slow log.

        The result is at least half a millisecond, since Redis logs no shorter script.
        """
        logged = [entry["duration"] for entry in self.redis.slowlog_get(-1) if entry["command"].startswith(b"EVAL")]
        self.redis.slowlog_reset()
        self._longest_script = max([self._longest_script, *logged])
        return self._longest_script / 1000

    def forget_scripts(self) -> float:
        """Returns the milliseconds of the longest script so far, and resets that maximum."""
        longest, self._longest_script = self.longest_script_milliseconds(), 500
        return longest
