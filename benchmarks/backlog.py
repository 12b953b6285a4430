"""Fills a Redis through the real admission script, many calls at a time: workers would need many minutes."""

import time
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import hiredis
from dramatiq import Message

from dq_middleware.core.job import Job
from dq_middleware.core.message_options import SENT
from dq_middleware.middleware import app_of
from dq_middleware.store.ids import job_id, route_id
from dq_middleware.store.operations import Arrival, Store
from dq_middleware.store.payload import pack
from dq_middleware.store.scripts import script

from .rig import Rig

_BATCH = 100
_TIME_ON_THE_BROKER = 1_000_000


def now() -> int:
    return time.time_ns() // 1000


class Backlog:
    def __init__(self, rig: Rig, job: str) -> None:
        app = app_of(rig.app.broker)
        self.message_bytes = 0
        self._actor, self._spec = getattr(rig.app, job), app.actors[job]
        self._root, self._rig = app.connection.root, rig
        self._store = Store(SimpleNamespace(run=self._queue_call, held_up_at=0.0), "benchmark", 10, 2_000_000)
        self._socket = rig.redis.connection_pool.get_connection()
        self._batch: list[bytes] = []
        self._calls = self._unread = self._clock = 0
        rig.redis.script_load(script("worker/admit").source)

    def admit(self, jobs: Iterable[tuple[int, int]]) -> None:
        """Each job is its number, and the time on the clock when it arrives."""
        self.message_bytes = 0
        for n, self._clock in jobs:
            sent = self._clock - _TIME_ON_THE_BROKER
            message: Message[Any] = self._actor.message_with_options(args=(n,), **{SENT: sent})
            job, encoded = Job(message, self._spec.target.bind), message.encode()
            arrival = Arrival(job_id(message.message_id), route_id("default", job.name), sent, "")
            rules = [guard.rule_for(job)[1] for guard in self._spec.fixed.guards]
            self._store.admit(arrival, rules, 0, pack(encoded, arrival.id), [])
            self.message_bytes += len(encoded)
        self._flush()
        self._flush()

    def waiting(self) -> int:
        return self._rig.redis.hlen(f"{self._root}v1:jobs")

    def _queue_call(self, name: str, **arguments: object) -> bytes:
        self._calls += 1
        encoded = script(name).encode(
            arguments | {"caller": "benchmark", "call_number": self._calls, "clock": self._clock}
        )
        self._batch.append(hiredis.pack_command(("EVALSHA", script(name).sha, 1, self._root, *encoded)))
        if len(self._batch) == _BATCH:
            self._flush()
        return b'{"verdict": "wait"}'

    def _flush(self) -> None:
        """Reads the replies to the batch before, so that Redis works while the next is built."""
        self._socket.send_packed_command([b"".join(self._batch)], check_health=False)
        for _ in range(self._unread):
            self._socket.read_response()
        self._unread, self._batch = len(self._batch), []
