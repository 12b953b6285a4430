"""Dramatiq with its own limiters: unlimited retries, and a backoff that suits each workload."""

import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.rate_limits import ConcurrentRateLimiter, WindowRateLimiter
from dramatiq.rate_limits.backends import RedisBackend

from .probe import watch, work

url = os.environ["DQ_BROKER_URL"]
broker = RabbitmqBroker(url=url) if url.startswith("amqp") else RedisBroker(url=url)
dramatiq.set_broker(broker)
watch(broker)
backend = RedisBackend(url=os.environ.get("DQ_REDIS_URL", url))


@dramatiq.actor(max_retries=None, min_backoff=100, max_backoff=500)
def rate(n: int, seconds: float = 0) -> None:
    with WindowRateLimiter(backend, "rate", limit=100, window=1).acquire():
        work(n, seconds)


@dramatiq.actor(max_retries=None, min_backoff=10, max_backoff=100)
def lock(n: int, seconds: float) -> None:
    with ConcurrentRateLimiter(backend, "lock", limit=1).acquire():
        work(n, seconds)


@dramatiq.actor(max_retries=None, min_backoff=10, max_backoff=100)
def slots(n: int, seconds: float) -> None:
    with ConcurrentRateLimiter(backend, "slots", limit=3).acquire():
        work(n, seconds)


@dramatiq.actor
def empty(n: int) -> None:
    pass


@dramatiq.actor
def plain(n: int, seconds: float) -> None:
    work(n, seconds)


@dramatiq.actor(max_retries=0)
def failing(n: int) -> None:
    raise ValueError(f"Job {n} has failed")
