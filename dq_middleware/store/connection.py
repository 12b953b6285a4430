"""Runs scripts on Redis: on one server, behind Sentinel, or in a Cluster."""

import os
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.client import NEVER_DECODE
from redis.exceptions import NoScriptError, RedisClusterException
from redis.retry import Retry

from ..errors import NewerFormatError, StoreError
from ..urls import SOCKET_TIMEOUT
from .scripts import script

Client: TypeAlias = redis.Redis | redis.RedisCluster
Argument: TypeAlias = str | bytes | int

FORMAT = 1
REDIS_ERRORS = (redis.RedisError, RedisClusterException, OSError)


class _Caller:
    """Makes one call at a time, and numbers them so that a script can tell when one is repeated."""

    def __init__(self, client: Client) -> None:
        self.name = secrets.token_urlsafe(9)
        self.calls = 0
        self._client = client
        self._is_connected = False
        # redis-py's pool and retries cost more than a script does, so only a Cluster goes through them.
        self._socket = None if isinstance(client, redis.RedisCluster) else _own_connection(client)

    def send(self, command: Any) -> Any:
        socket = self._socket
        if socket is None:
            return self._client.execute_command(*command, **{NEVER_DECODE: True})
        try:
            if not self._is_connected:
                # Sending would connect too, but without asking Sentinel where the master is.
                socket.connect()
                self._is_connected = True
            socket.send_packed_command((hiredis.pack_command(command),), check_health=False)
            return socket.read_response(disable_decoding=True)
        except NoScriptError:
            raise
        except BaseException:
            # A reply may still be on its way, or this server may no longer be the master.
            self.close()
            raise

    def close(self) -> None:
        self._is_connected = False
        if self._socket is not None:
            self._socket.disconnect()


def _own_connection(client: redis.Redis) -> Any:
    pool = client.connection_pool
    options = {**pool.connection_kwargs, "retry": Retry(NoBackoff(), 0), "health_check_interval": 0}
    for timeout in ("socket_timeout", "socket_connect_timeout"):
        options[timeout] = options.get(timeout) or SOCKET_TIMEOUT
    return pool.connection_class(**options)


class Connection:
    """A namespace in a Redis. `clock` gives microseconds, and replaces Redis's own time in tests."""

    def __init__(self, client: Client, namespace: str, clock: Callable[[], int] | None = None) -> None:
        self.client = client
        self.namespace = namespace
        self.clock = clock
        self.root = f"{{dq:{namespace}}}:"
        self.prefix = f"{self.root}v{FORMAT}:"
        self._idle: list[_Caller] = []
        self._pid = os.getpid()

    def run(self, name: str, *arguments: Argument) -> Any:
        """Runs the named script. Its reply is bytes, or a list of them."""
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = _Caller(self.client)
        caller.calls += 1
        call = (1, self.root, caller.name, caller.calls, self.clock() if self.clock else "", *arguments)
        try:
            try:
                return self._evaluate(caller, name, call)
            except (redis.ConnectionError, redis.TimeoutError):
                return self._evaluate(caller, name, call)
        except REDIS_ERRORS as error:
            raise self.explain(error) from None
        finally:
            self._idle.append(caller)

    @staticmethod
    def _evaluate(caller: _Caller, name: str, call: tuple[Argument, ...]) -> Any:
        try:
            return caller.send(("EVALSHA", script(name).sha, *call))
        except NoScriptError:
            return caller.send(("EVAL", script(name).source, *call))

    def explain(self, error: BaseException) -> StoreError:
        text = str(error)
        if "DQFORMAT" in text:
            return NewerFormatError(
                f"Namespace {self.namespace!r} of {describe(self.client)} is in format "
                f"{text.partition('DQFORMAT')[2].split()[0]}, and this release reads format {FORMAT}. "
                "Upgrade dq-middleware, or use another namespace."
            )
        return StoreError(f"{describe(self.client)}: {type(error).__name__}: {text}")

    def nudges(self, tick: float) -> Iterator[tuple[str, float] | None]:
        """Yields a route and the seconds until it is due, whenever that moves earlier; None each idle `tick`."""
        try:
            with self.client.pubsub(ignore_subscribe_messages=True) as channel:
                channel.subscribe(f"{self.prefix}nudges")
                while True:
                    message = channel.get_message(timeout=tick)
                    if message is None:
                        yield None
                    else:
                        route, wait = os.fsdecode(message["data"]).split()
                        yield route, int(wait) / 1e6
        except REDIS_ERRORS as error:
            raise self.explain(error) from None

    def close(self) -> None:
        for caller in list(self._idle):
            caller.close()


def describe(client: Client) -> str:
    """Where a client connects, without its password."""
    if isinstance(client, redis.RedisCluster):
        return "Redis Cluster"
    pool = client.connection_pool
    if isinstance(pool, redis.SentinelConnectionPool):
        return f"Redis master {pool.service_name!r}"
    options = pool.connection_kwargs
    return f"Redis at {options.get('path') or '{}:{}'.format(options.get('host'), options.get('port', 6379))}"
