"""Checks, as a worker boots, that Dramatiq still has the private parts that this package uses."""

import threading
from collections.abc import Callable
from typing import Any

import dramatiq
from dramatiq import Message, MessageProxy, Worker
from dramatiq.asyncio import EventLoopThread
from dramatiq.middleware import TimeLimit

from ..core.errors import ConfigurationError
from .broker import BrokerAdapter


def check_dramatiq(adapter: BrokerAdapter, worker: Worker) -> None:
    checks: dict[str, Callable[[], object]] = {
        "its worker's queue": lambda: _has_work_queue(worker),
        "its consumer threads": lambda: _has_consumer_threads(adapter.broker, worker),
        "its worker threads": lambda: _has_worker_threads(adapter.broker, worker),
        "its message proxy": lambda: {"_message", "_exception"} <= vars(_proxy()).keys(),
        "its event loop's thread": lambda: issubclass(EventLoopThread, threading.Thread),
        "its TimeLimit middleware": lambda: _has_time_limit_manager(adapter.broker),
        **adapter.compatibility_checks(),
    }
    for part, check in checks.items():
        cause = None
        try:
            if check():
                continue
        except Exception as error:
            cause = error
        raise ConfigurationError(
            f"Dramatiq {dramatiq.__version__} has changed {part}, on which dq-middleware relies. "
            "Install a version of Dramatiq that this release allows (see `pip check`), or upgrade dq-middleware."
        ) from cause


def _proxy() -> MessageProxy:
    return MessageProxy(Message("check", "check", (), {}, {}))


def _has_work_queue(worker: Any) -> bool:
    item, proxy = dramatiq.worker._WorkQueueItem, _proxy()
    is_ordered = item(-1, proxy, 1) < item(-1, proxy, 2) < item(0, proxy)
    has_parts = all(hasattr(worker.work_queue, name) for name in ("queue", "unfinished_tasks"))
    return is_ordered and has_parts and item(0, proxy).message is proxy and isinstance(worker.workers, list)


def _has_consumer_threads(broker: Any, worker: Any) -> bool:
    thread = dramatiq.worker.ConsumerThread(
        broker=broker, queue_name="check", prefetch=1, work_queue=worker.work_queue, worker_timeout=0
    )
    return isinstance(worker.consumers, dict) and {"consumer", "delay_queue"} <= vars(thread).keys()


def _has_worker_threads(broker: Any, worker: Any) -> bool:
    thread = dramatiq.worker.WorkerThread(broker=broker, consumers={}, work_queue=worker.work_queue, worker_timeout=0)
    fields = {"broker", "consumers", "work_queue", "logger", "running", "paused", "paused_event"}
    return fields <= vars(thread).keys() and callable(thread.process_message)


def _has_time_limit_manager(broker: Any) -> bool:
    managers = [middleware.manager for middleware in broker.middleware if isinstance(middleware, TimeLimit)]
    return all(hasattr(manager, name) for manager in managers for name in ("add_timeout", "remove_timeout"))
