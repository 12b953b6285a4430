"""One connection to the server that holds a namespace.

redis-py's pools are not used, since they cost more time than a script does, and limit the number of connections.
"""

import os
import secrets
import time
from typing import Any, TypeAlias

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from .failures import REDIS_ERRORS, TooLargeError, redirection
from .sends import current_send
from .urls import SOCKET_TIMEOUT

Client: TypeAlias = redis.Redis | redis.RedisCluster

NO_ANSWER = "Timeout: the server has not answered this send in time."
# A send that has used only this much of its time needs no shorter timeout, which would cost a system call.
_SLACK = 0.1


class Link:
    """Makes one call at a time, and numbers the calls so that a script can tell when a call is repeated.

    In a Cluster it never follows an ASK redirection. `key` never exists, so the old node answers ASK for as long as the
    slot is moving, and no script runs on half of the namespace's keys.
    """

    def __init__(self, client: Client, key: str) -> None:
        self.name = secrets.token_urlsafe(9)
        self.calls = 0
        #: By `time.monotonic()`. It is for the link's user to set.
        self.used_at = 0.0
        self._client = client
        self._key = key
        self._socket: Any = None
        self._may_have_moved = False

    def send(self, command: Any) -> Any:
        if (send := current_send.get()) is None:
            return self._exchange(command, None)
        began, seconds = time.monotonic(), seconds_left_to_send(self._client)
        try:
            return self._exchange(command, seconds)
        finally:
            send.waited[describe(self._client)] += time.monotonic() - began

    def close_if_hung_up(self) -> None:
        """Notices that the server has closed the idle connection. It is for calls that must not be repeated."""
        try:
            if self._socket is not None and self._socket.can_read():
                self.close()
        except REDIS_ERRORS:
            self.close()

    def _exchange(self, command: Any, seconds: float | None) -> Any:
        if seconds is not None and seconds <= 0:
            raise redis.TimeoutError(NO_ANSWER)
        try:
            if self._socket is None:
                self._connect()
            self._socket.send_packed_command((hiredis.pack_command(command),), check_health=False)
            is_pressed = seconds is not None and seconds < self._socket.socket_timeout - _SLACK
            if is_pressed and not self._socket.can_read(seconds):
                raise redis.TimeoutError(NO_ANSWER)
            return self._socket.read_response(disable_decoding=True)
        except NoScriptError:
            raise
        except BaseException as error:
            if redirection(error) != "moving":
                # A reply may still be on its way, or this server may no longer be the master.
                self.close()
                self._may_have_moved = True
            raise

    def _connect(self) -> None:
        try:
            self._socket = _own_connection(self._server())
            # Sending would connect too, but without asking Sentinel where the master is.
            self._socket.connect()
        except REDIS_ERRORS as error:
            vars(error)["dq_was_connecting"] = True
            raise

    def _server(self) -> redis.Redis:
        client: Any = self._client
        if isinstance(self._client, redis.RedisCluster):
            if self._may_have_moved:
                # The client corrects its map of slots when a command of its own is redirected or fails.
                client.delete(self._key)
                self._may_have_moved = False
            client = client.get_redis_connection(client.get_node_from_key(self._key))
        return client  # type: ignore[no-any-return]

    def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            socket.disconnect()


class LinkPool:
    """The idle links for one key. A forked process starts with none."""

    def __init__(self, client: Client, key: str) -> None:
        self._client, self._key = client, key
        self._idle: list[Link] = []
        self._pid = os.getpid()

    def take(self) -> Link:
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return Link(self._client, self._key)

    def put_back(self, link: Link) -> None:
        self._idle.append(link)

    def close(self) -> None:
        for link in list(self._idle):
            link.close()


def has_had_no_effect(error: BaseException) -> bool:
    """Tells whether a failed call is known to have changed nothing: it never left, or its first write was refused."""
    refusals = redis.exceptions.OutOfMemoryError | redis.ReadOnlyError | TooLargeError
    return "dq_was_connecting" in vars(error) or isinstance(error, refusals)


def describe(client: Client) -> str:
    """Returns a description of the server that a client connects to, without its password."""
    if isinstance(client, redis.RedisCluster):
        return "Redis Cluster"
    pool = client.connection_pool
    if isinstance(pool, redis.SentinelConnectionPool):
        return f"Redis master {pool.service_name!r}"
    options = pool.connection_kwargs
    return f"Redis at {options.get('path') or '{}:{}'.format(options.get('host'), options.get('port', 6379))}"


def seconds_left_to_send(client: Client) -> float | None:
    """Returns how much longer the current send may wait for this server, or None outside a send."""
    if (send := current_send.get()) is None:
        return None
    options = {} if isinstance(client, redis.RedisCluster) else client.connection_pool.connection_kwargs
    return max(SOCKET_TIMEOUT, options.get("socket_timeout") or 0) - send.waited[describe(client)]


def _own_connection(client: redis.Redis) -> Any:
    pool = client.connection_pool
    options = {**pool.connection_kwargs, "retry": Retry(NoBackoff(), 0), "health_check_interval": 0}
    for timeout in ("socket_timeout", "socket_connect_timeout"):
        options[timeout] = options.get(timeout) or SOCKET_TIMEOUT
    return pool.connection_class(**options)


def drop_idle_connections(client: Client) -> None:
    """Closes a client's idle connections, which may still lead to a demoted master.

    Cluster and Sentinel clients do that themselves.
    """
    if not isinstance(client, redis.Redis):
        return
    pool: Any = client.connection_pool
    if isinstance(pool, redis.BlockingConnectionPool):
        # In redis-py 6 this pool can only drop all its connections, including those in use. So drop the one that it
        # will lend next, which is the one that was used last.
        (connection := pool.get_connection()).disconnect()
        pool.release(connection)
    else:
        pool.disconnect(inuse_connections=False)
