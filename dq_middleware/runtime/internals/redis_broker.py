"""Fixes to Dramatiq's Redis broker. docs/configuration.md lists them for users."""

import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

import redis
from dramatiq import Consumer, Message
from dramatiq.brokers.redis import RedisBroker
from dramatiq.errors import DecodeError
from redis.exceptions import MaxConnectionsError, NoScriptError

from ...failures import REDIS_ERRORS, SMALLEST_REDIS_LIMIT, TooLargeError, redirection
from ...store.caller import drop_idle_connections
from .brokers import REDIS_ID

#: Where the broker's script has these among its arguments.
COMMAND, TIME, QUEUE, MAINTAINS = 0, 1, 2, 6

# As long as `setup()` lets RabbitMQ block a send.
_BLOCKED_SECONDS = 30.0


def guard_scripts(broker: RedisBroker) -> None:
    """Lets the broker's calls survive a flush of scripts, a failover, a slot's move and a pool that is in full use."""
    # A worker checks that they are there. A sender does without the fixes if they are not.
    if isinstance(scripts := vars(broker).get("scripts"), dict):
        call = partial(_call, broker.client, _turns_on_pool(broker.client))
        cast(Any, broker).scripts = {name: partial(call, script) for name, script in scripts.items()}


def _turns_on_pool(client: Any) -> AbstractContextManager[object]:
    """A Cluster client of redis-py 6 takes a full pool for a dead node, and closes the connections that are in use."""
    if not isinstance(client, redis.RedisCluster):
        return nullcontext()
    pool: Any = client.get_redis_connection(client.get_default_node()).connection_pool
    return threading.Semaphore(max(1, pool.max_connections // 2))


def _call(
    client: Any, turn: AbstractContextManager[object], script: Any, keys: Sequence[Any] = (), args: Sequence[Any] = ()
) -> Any:
    if keys and isinstance(client, redis.RedisCluster):
        # While a slot moves, both nodes refuse a call with two keys that do not exist. With one, the new node would
        # run it on the keys that have arrived so far.
        keys = [*keys, f"{keys[0]}:moving"]
    deadline, is_first_try = time.monotonic() + _BLOCKED_SECONDS, True
    while True:
        try:
            with turn:
                return _evaluate(client, script, keys, args)
        except REDIS_ERRORS as error:
            is_send = bool(args) and args[COMMAND] == "enqueue"
            if _is_pool_full(error) or (is_send and redirection(error) == "moving"):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
                continue
            if redirection(error) == "demoted":
                drop_idle_connections(client)
            elif not (is_send and len(args[-1]) > SMALLEST_REDIS_LIMIT and isinstance(error, redis.ConnectionError)):
                raise
            elif client.ping() and not is_first_try:
                raise TooLargeError(len(args[-1])) from None
            if not is_first_try:
                raise
            is_first_try = False


def _evaluate(client: Any, script: Any, keys: Sequence[Any], args: Sequence[Any]) -> Any:
    """redis-py loads a missing script and then calls it by its hash, which fails if it is flushed in between."""
    try:
        return script(keys=keys, args=args)
    except NoScriptError:
        return client.eval(script.script, len(keys), *keys, *args)
    except (AttributeError, ValueError) as error:
        # What redis-py raises when another thread has closed the connection, as it does in a failover.
        raise redis.ConnectionError(repr(error)) from error


def _is_pool_full(error: BaseException) -> bool:
    """redis-py 6 has no class for it, or wraps it in another error."""
    return isinstance(error, MaxConnectionsError) or str(error).endswith("Too many connections")


def filter_dispatch(broker: RedisBroker, adjust: Callable[[str, str], tuple[int, bool]]) -> None:
    """Lets `adjust(command, queue)` give each broker call its time in milliseconds, and ask for maintenance."""
    # Processes that were forked after the import would otherwise pass for one worker.
    broker.broker_id = str(uuid.uuid4())
    dispatch = getattr(broker.scripts["dispatch"], "stock", broker.scripts["dispatch"])

    def adjusted(*, args: list[Any], keys: list[str]) -> Any:
        args[TIME], maintains = adjust(args[COMMAND], args[QUEUE])
        args[MAINTAINS] = int(maintains)
        return dispatch(args=args, keys=keys)

    cast(Any, adjusted).stock = dispatch
    cast(Any, broker.scripts)["dispatch"] = adjusted


def send_heartbeat(broker: RedisBroker, queue: str) -> None:
    broker.do_requeue(queue)


def has_unread_messages(consumer: Consumer) -> bool:
    return bool(cast(Any, consumer).message_cache)


def return_strays(broker: RedisBroker, queue: str, in_hand: Collection[str]) -> None:
    """Requeues what Redis has given this worker and it does not have, as after a lost reply."""
    client: Any = broker.client
    fetched = client.smembers(f"{broker.namespace}:__acks__.{broker.broker_id}.{queue}")
    for redis_id in {member.decode() for member in fetched}.difference(in_hand):
        try:
            message = Message.decode(client.hget(f"{broker.namespace}:{queue}.msgs", redis_id))
            # One that does not carry its own id could never be acknowledged.
            is_sound = message.options.get(REDIS_ID) == redis_id
        except DecodeError:
            is_sound = False
        (broker.do_requeue if is_sound else broker.do_nack)(queue, redis_id)
