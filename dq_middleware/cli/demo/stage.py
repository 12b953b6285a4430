"""Finds or starts the servers and workers that the demo runs on, and cleans up afterwards."""

import os
import secrets
import shutil
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import dramatiq

from ...adapters.broker import BrokerAdapter
from ...adapters.failures import BROKER_ERRORS
from ...adapters.rabbitmq_setup import is_rabbitmq_url
from ...core.errors import StoreError
from ...core.settings import from_environment
from ...middleware import app_of
from ...store import embedded
from ...store.admin.server import check_reachable, remove_namespace
from ...store.connection import Connection
from ...store.link import describe
from ...store.urls import redis_client
from ..terminal import CommandError, Exit, say, warn
from . import journal, scenes, shop
from .processes import Child

_PROCESSES, _THREADS = 2, 8


class Stage:
    """The demo's servers and workers. Closing `stack` stops everything that the stage has started."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.journal = folder / "journal"
        self.journal.touch()
        self.children: list[Child] = []
        self._stack = stack
        self._folder = folder
        self._namespace = f"dqm-demo-{secrets.token_hex(4)}"

    def prepare(self) -> list[scenes.Scene]:
        given = from_environment("DQ_BROKER_URL")
        private = None
        if not given or (is_rabbitmq_url(given) and not from_environment("DQ_REDIS_URL")):
            url, private = self._start_redis()
            os.environ.update(DQ_BROKER_URL=given or url, DQ_REDIS_URL=url)
        os.environ.update({"DQ_NAMESPACE": self._namespace, journal.PATH_VARIABLE: str(self.journal)})
        declared = scenes.declare()

        app = app_of(dramatiq.get_broker())
        store = app.store.connection
        check_reachable(store)
        if not private:
            self._stack.callback(self._remove_keys, store)
        say(f"Broker:  {f'{self._join(app.adapter)}, from DQ_BROKER_URL' if given else private}")
        say(f"Limits:  {describe(store.client) if not (given and private) else private}, namespace {self._namespace}")
        self._start_workers(scenes.__name__)
        return declared

    def prepare_shop(self) -> None:
        """Starts the shop's workers.

        They always get a private Redis, since the user may have a queue with the same name as the shop's.
        """
        url, what = self._start_redis()
        os.environ.update(DQ_BROKER_URL=url, DQ_REDIS_URL=url, DQ_NAMESPACE="shop")
        shop.declare()
        say(f"Broker:  {what}, at {url}")
        self._start_workers(shop.__name__)

    def _start(self, name: str, *command: str) -> Child:
        self.children.append(child := Child(name, command, self._folder))
        self._stack.callback(child.stop)
        return child

    def _start_redis(self) -> tuple[str, str]:
        """Starts a private Redis, and returns its URL and a description of it."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        if program := shutil.which("redis-server"):
            what = f"a private redis-server ({program})"
            server = self._start("redis-server", program, "--port", port, "--bind", "127.0.0.1", "--save", "")
        else:
            embedded.check_installed()
            what = "the embedded server (no redis-server is on PATH)"
            server = self._start("embedded server", sys.executable, "-m", embedded.__name__, port)
        url = f"redis://127.0.0.1:{port}/0"
        connection = Connection(redis_client(url, "The demo's URL"), self._namespace)

        def answers() -> bool:
            with suppress(StoreError):
                check_reachable(connection)
                return True
            return False

        server.wait_until(answers)
        return url, what

    def _join(self, broker: BrokerAdapter) -> str:
        """Connects to the user's own broker, and arranges to leave it as it was. Returns its address."""
        if (client := broker.own_redis()[0]) is not None:
            check_reachable(connection := Connection(client, self._namespace))
            self._stack.callback(self._remove_keys, connection)
        else:
            try:
                broker.ping()
            except BROKER_ERRORS as error:
                raise CommandError(f"{broker.describe()}: {error!r}", Exit.UNAVAILABLE) from None
            self._stack.callback(self._remove_queues, broker)
        return broker.describe()

    def _start_workers(self, module: str) -> None:
        # An idle worker would otherwise look for messages only once per second.
        os.environ.update(DQ_METRICS_PORT="0", TMPDIR=str(self._folder), dramatiq_worker_timeout="100")
        # The demo's jobs are of no value once it has ended.
        os.environ.update(DQ_ALLOW_DATA_LOSS="1")
        workers = self._start(
            "worker", sys.executable, "-m", "dramatiq", f"{module}:declare",
            f"--processes={_PROCESSES}", f"--threads={_THREADS}", "--worker-shutdown-timeout=500",
        )  # fmt: skip
        workers.wait_until(lambda: workers.log().count("Worker process is ready") >= _PROCESSES)
        say(f"Workers: dramatiq, {_PROCESSES} processes of {_THREADS} threads")

    def _remove_keys(self, connection: Connection) -> None:
        try:
            remove_namespace(connection)
        except StoreError as error:
            warn(f"Keys with {self._namespace} in their names are left behind. {error}")

    def _remove_queues(self, broker: BrokerAdapter) -> None:
        try:
            broker.delete_queue(self._namespace)
            broker.broker.close()
        except BROKER_ERRORS as error:
            warn(f"Queues named {self._namespace} are left behind. {broker.describe()}: {error!r}")
