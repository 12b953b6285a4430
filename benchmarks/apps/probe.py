"""Lets jobs report to the benchmark through files, without a call to Redis."""

import os
import struct
import threading
import time
from functools import cache
from pathlib import Path
from typing import Any

import dramatiq
from redis.connection import AbstractConnection

#: The job's number, the machine's monotonic clock, the process id, and a value that the job chooses.
RECORD = struct.Struct("=qdqd")
NEVER_REACHED = 10**9
#: How many jobs of a backlog on one key may start per hour.
HOURLY = 5000


def settings() -> dict[str, Any]:
    """Returns the options of `setup()` that a workload has changed."""
    return {"history": int(os.environ["BENCH_HISTORY"])} if "BENCH_HISTORY" in os.environ else {}


def folder() -> Path:
    return Path(os.environ["BENCH_FOLDER"])


@cache
def _descriptor(name: str) -> int:
    return os.open(folder() / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def record(name: str, n: int, value: float = 0.0, at: float | None = None) -> None:
    os.write(_descriptor(name), RECORD.pack(n, at or time.monotonic(), os.getpid(), value))


def work(n: int, seconds: float) -> None:
    record("starts", n)
    if seconds:
        time.sleep(seconds)
    record("ends", n)


def wait_for_the_gun() -> None:
    """Waits for the start signal, so that all processes begin together and no figure includes import time."""
    record("ready", 0)
    while not (folder() / "go").exists():
        time.sleep(0.001)


class _Sent(threading.local):
    count = 0


class _TimedActor(dramatiq.Actor):
    def __call__(self, n: int) -> None:
        sent, began = _count_sends().count, time.perf_counter()
        self.fn(n)
        record("seconds", n, time.perf_counter() - began)
        record("trips", n, _count_sends().count - sent)


def timed(actor: dramatiq.Actor[..., Any]) -> dramatiq.Actor[..., Any]:
    """Records the time and the round trips of the actor's function, with its limiters or layers."""
    # A wrapper around `actor.fn` would run inside the layers.
    actor.__class__ = _TimedActor
    return actor


@cache
def _count_sends() -> _Sent:
    sent, send = _Sent(), AbstractConnection.send_packed_command

    def counting(*args: Any, **kwargs: Any) -> None:
        sent.count += 1
        send(*args, **kwargs)

    AbstractConnection.send_packed_command = counting
    return sent


class Gun(dramatiq.Middleware):
    def before_worker_boot(self, broker: dramatiq.Broker, worker: dramatiq.Worker) -> None:
        wait_for_the_gun()


class Tally(dramatiq.Middleware):
    """Records failed attempts, and the messages that the broker hands to a worker, delayed ones too."""

    def before_process_message(self, broker: dramatiq.Broker, message: dramatiq.MessageProxy) -> None:
        if "redis_message_id" in message.options:
            record("deliveries", 0)

    before_delay_message = before_process_message

    def after_process_message(
        self, broker: dramatiq.Broker, message: Any, *, exception: object = None, **_: Any
    ) -> None:
        if exception is not None:
            record("failures", message.args[0])


def watch(broker: dramatiq.Broker) -> None:
    broker.add_middleware(Gun())
    if os.environ.get("BENCH_TALLY"):
        broker.add_middleware(Tally())
