"""Lets Dramatiq's Redis backends store a job's result, and count it for its group, although their Redis is full."""

from collections.abc import Callable
from functools import partial
from typing import Any

import redis
from dramatiq import Broker
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import RedisBackend as CountBackend
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend as ResultBackend

from ..store.overfill import is_full

# Each script first does something that Redis takes for a write that frees memory (store/overfill.py).
_STORE = "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], ARGV[1]) redis.call('PEXPIRE', KEYS[1], ARGV[2])"
_NOTIFY = "redis.call('PERSIST', KEYS[1]) redis.call('RPUSH', KEYS[1], 'x') redis.call('PEXPIRE', KEYS[1], ARGV[1])"
_ADD = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_DECREASE = """
local value = (tonumber(redis.call('GET', KEYS[1])) or 0) - ARGV[1]
if value < tonumber(ARGV[2]) then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], value, 'PX', ARGV[3])
return 1
"""


def let_backends_overfill(broker: Broker) -> None:
    for middleware in broker.middleware:
        if isinstance(middleware, Results) and isinstance(results := middleware.backend, ResultBackend):
            _add_fallback(results, "_store", partial(_store, results))
        if isinstance(middleware, GroupCallbacks) and isinstance(
            counts := middleware.rate_limiter_backend, CountBackend
        ):
            for method, script in (("add", _ADD), ("decr", _DECREASE), ("wait_notify", _NOTIFY)):
                _add_fallback(counts, method, partial(counts.client.eval, script, 1))


def _store(backend: Any, key: str, result: object, ttl: int) -> None:
    backend.client.eval(_STORE, 1, key, backend.encoder.encode(result), ttl)


def _add_fallback(backend: object, method: str, fallback: Callable[..., Any]) -> None:
    usual = getattr(type(backend), method)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return usual(backend, *args, **kwargs)
        except redis.ResponseError as error:
            if kwargs or not is_full(error):
                raise
            return fallback(*args)

    setattr(backend, method, call)
