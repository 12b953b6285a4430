"""Checks, as a worker boots, that Dramatiq still has the private parts that this package uses."""

import re
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import dramatiq
from dramatiq import Broker, Message, MessageProxy, Worker
from dramatiq.asyncio import EventLoopThread
from dramatiq.brokers import redis
from dramatiq.middleware import TimeLimit

from ...errors import ConfigurationError
from .brokers import is_rabbitmq
from .redis_broker import COMMAND, MAINTAINS, QUEUE, TIME


def check_dramatiq(broker: Broker, worker: Worker) -> None:
    checks: dict[str, Callable[[Any, Any], object]] = {
        "its worker's queue": _has_work_queue,
        "its consumer threads": _has_consumer_threads,
        "its message proxy": lambda *_: {"_message", "_exception"} <= vars(_proxy()).keys(),
        "its event loop's thread": lambda *_: issubclass(EventLoopThread, threading.Thread),
        "its TimeLimit middleware": _has_time_limit_manager,
    }
    if isinstance(broker, redis.RedisBroker):
        checks["the arguments of its Redis broker's script"] = _has_script_arguments
        checks["its Redis consumer"] = lambda *_: broker.consumer_class(broker, "check", 1, 1).message_cache == []
    elif is_rabbitmq(broker):
        checks["its RabbitMQ broker's queues"] = lambda broker, _: isinstance(broker.queues_pending, set)

    for part, check in checks.items():
        cause = None
        try:
            if check(broker, worker):
                continue
        except Exception as error:
            cause = error
        raise ConfigurationError(
            f"Dramatiq {dramatiq.__version__} has changed {part}, on which dq-middleware relies. "
            "Install a version of Dramatiq that this release allows (see `pip check`), or upgrade dq-middleware."
        ) from cause


def _proxy() -> MessageProxy:
    return MessageProxy(Message("check", "check", (), {}, {}))


def _has_work_queue(broker: Any, worker: Any) -> bool:
    item, proxy = dramatiq.worker._WorkQueueItem, _proxy()
    is_ordered = item(-1, proxy, 1) < item(-1, proxy, 2) < item(0, proxy)
    has_parts = all(hasattr(worker.work_queue, name) for name in ("queue", "unfinished_tasks"))
    return is_ordered and has_parts and item(0, proxy).message is proxy and isinstance(worker.workers, list)


def _has_consumer_threads(broker: Any, worker: Any) -> bool:
    thread = dramatiq.worker.ConsumerThread(
        broker=broker, queue_name="check", prefetch=1, work_queue=worker.work_queue, worker_timeout=0
    )
    return isinstance(worker.consumers, dict) and {"consumer", "delay_queue"} <= vars(thread).keys()


def _has_time_limit_manager(broker: Any, worker: Any) -> bool:
    managers = [middleware.manager for middleware in broker.middleware if isinstance(middleware, TimeLimit)]
    return all(hasattr(manager, name) for manager in managers for name in ("add_timeout", "remove_timeout"))


def _has_script_arguments(broker: Any, worker: Any) -> bool:
    """Both sides: where the broker puts each argument, and where its script reads it."""
    stand_in: Any = SimpleNamespace(**vars(broker))
    stand_in._should_do_maintenance, stand_in._max_unpack_size = lambda _: "maintains", int
    stand_in.scripts = {"dispatch": lambda args, keys: args}
    sent = redis.RedisBroker._dispatch(stand_in, "fetch")("queue")
    read = dict(re.findall(r"local (\w+) = ARGV\[(\d+)\]", redis._scripts["dispatch"].decode()))
    places = {"command": COMMAND, "timestamp": TIME, "queue_name": QUEUE, "do_maintenance": MAINTAINS}
    return (
        "dispatch" in broker.scripts
        and (sent[COMMAND], type(sent[TIME]), sent[QUEUE], sent[MAINTAINS]) == ("fetch", int, "queue", "maintains")
        and all(read.get(name) == str(place + 1) for name, place in places.items())
    )
