"""Runs scripts on Redis: on one server, behind Sentinel, or in a Cluster."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import redis
from redis.exceptions import NoScriptError

from ..core.errors import MigrationPendingError, NewerFormatError, ScriptError, StoreError
from ..core.outage import note_wait
from .failures import REDIS_ERRORS, SMALLEST_REDIS_LIMIT, TooLargeError, is_outage, redirection
from .format import FORMAT, Format, Key
from .link import Client, Link, LinkPool, describe, drop_idle_connections
from .overfill import is_full, may_add_job
from .scripts import Argument, Script, script

# If Redis stalls for this long, jobs pile up as they do in an outage.
_STALL_SECONDS = 1.0
# A move counts as ongoing for this long after it was last seen. A worker calls Redis more often than this, so only a
# sender or `dqm` can miss the end of a move.
_POLLED_WITHIN = 3.0
# Without a claim, these can bring the waiting room a job that it does not have.
_BRING_JOBS = (
    "worker/admit",
    "worker/announce",
    "worker/enter",
    "worker/enter_many",
    "worker/open_set",
    "worker/snooze",
)
_MIGRATION_STAGES = {
    "pending": "is in the format of an earlier release. A worker of this release migrates it once every worker of the "
    "earlier release has stopped.",
    "running": f"is being migrated to format {FORMAT} by a worker.",
}


class Connection:
    """A connection to one namespace in a Redis. `clock` returns microseconds, and replaces Redis's time in tests."""

    def __init__(self, client: Client, namespace: str, clock: Callable[[], int] | None = None) -> None:
        self.client = client
        self.namespace = namespace
        self.clock = clock
        self.root = f"{{dq:{namespace}}}:"
        self.prefix = self.root + Format.PREFIX
        #: The last time that Redis or the broker was known to hold jobs up, by `time.time()`.
        self.held_up_at = 0.0
        #: The last time that the namespace's data was seen moving, by `time.monotonic()`.
        self.moving_at = -math.inf
        #: Whether the broker's queues are on the same server.
        self.has_broker = False
        self._links = LinkPool(client, self.root)
        self._failovers = 0

    @property
    def is_moving(self) -> bool:
        """Whether the namespace is moving to another node or another format, or has only just done so."""
        return time.monotonic() < self.moving_at + _POLLED_WITHIN

    def run(self, name: str, /, **arguments: Any) -> Any:
        """Runs `lua/NAME.lua` with the arguments that it declares, and returns its reply: bytes, or a list of bytes."""
        link = self._links.take()
        link.calls += 1
        began = time.monotonic()
        try:
            return self._evaluate_even_if_full(link, name, arguments)
        except REDIS_ERRORS as error:
            if redirection(error) == "moving" or "DQMIGRATE" in str(error):
                self.moving_at = time.monotonic()
            raise note_wait(self.explain(error), began) from None
        finally:
            self._links.put_back(link)
            if time.monotonic() - began > _STALL_SECONDS and self.clock is None:
                self.held_up_at = time.time()

    def _evaluate_even_if_full(self, link: Link, name: str, arguments: dict[str, Any]) -> Any:
        arguments.update(link=link.name, call_number=link.calls, clock=self.clock and self.clock())
        arguments["overfills"] = False
        lua = script(name)
        # An argument may be an iterator, so they are encoded only once.
        call = lua.encode(arguments)
        try:
            return self._evaluate_at_most_twice(link, lua, call)
        except redis.ResponseError as error:
            brings_job = name in _BRING_JOBS and not arguments.get("claim")
            if not is_full(error) or (brings_job and not may_add_job(link, replaces_one=self.has_broker)):
                raise
        call[lua.index_of("overfills")] = 1
        return self._evaluate_at_most_twice(link, lua, call)

    def _evaluate_at_most_twice(self, link: Link, lua: Script, call: list[Argument]) -> Any:
        try:
            return self._evaluate(link, lua, call)
        except redis.RedisError as error:
            if redirection(error) == "demoted":
                self._failovers += 1
            elif not (isinstance(error, redis.ConnectionError | redis.TimeoutError) or redirection(error) == "moved"):
                raise
        try:
            return self._evaluate(link, lua, call)
        except redis.ConnectionError:
            size = sum(len(argument) for argument in call if not isinstance(argument, int))
            if size > SMALLEST_REDIS_LIMIT and link.send(("PING",)):
                raise TooLargeError(size) from None
            raise

    def _evaluate(self, link: Link, lua: Script, call: list[Argument]) -> Any:
        by_hash, by_source = ("EVALSHA_RO", "EVAL_RO") if lua.is_read_only else ("EVALSHA", "EVAL")
        try:
            return link.send((by_hash, lua.sha, 1, self.root, *call))
        except NoScriptError:
            return link.send((by_source, lua.source, 1, self.root, *call))

    def explain(self, error: BaseException) -> StoreError | ScriptError:
        text = str(error)
        if "DQFORMAT" in text:
            return NewerFormatError(
                f"Namespace {self.namespace!r} of {describe(self.client)} is in format "
                f"{text.partition('DQFORMAT')[2].split()[0]}, and this release reads format {FORMAT}. "
                "Upgrade dq-middleware, or use another namespace."
            )
        if found := re.search(r"DQMIGRATE (\w+)", text):
            return MigrationPendingError(
                f"Namespace {self.namespace!r} of {describe(self.client)} {_MIGRATION_STAGES[found[1]]} "
                "Jobs with guards wait until that is done."
            )
        if redirection(error) == "moving":
            return StoreError(f"{describe(self.client)}: namespace {self.namespace!r} is moving to another node.")
        kind = StoreError if is_outage(error) else ScriptError
        return kind(f"{describe(self.client)}: {type(error).__name__}: {text}")

    def notifications(self, tick: float, name: str = Key.NOTIFICATIONS) -> Iterator[tuple[str, float] | None]:
        """Yields a route or resource and the seconds until it is due, whenever that time moves earlier.

        It yields None after each `tick` seconds without a notification. It ends when a master has been demoted, since
        its connection may still lead to that server.
        """
        failovers = self._failovers
        try:
            if failovers:
                drop_idle_connections(self.client)
            with self.client.pubsub(ignore_subscribe_messages=True) as channel:
                channel.subscribe(self.prefix + name)
                while failovers == self._failovers:
                    message = channel.get_message(timeout=tick)
                    route, _, wait = os.fsdecode(message["data"] if message else "").partition(" ")
                    yield (route, int(wait) / 1e6) if wait.isdecimal() else None
        except REDIS_ERRORS as error:
            raise self.explain(error) from None

    def close(self) -> None:
        self._links.close()


def is_same_database(client: Client, other: Client) -> bool:
    if isinstance(client, redis.RedisCluster) or isinstance(other, redis.RedisCluster):
        return client is other
    first, second = ((describe(each), each.connection_pool.connection_kwargs.get("db", 0)) for each in (client, other))
    return first == second
