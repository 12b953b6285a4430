"""The adapter for Dramatiq's Redis broker."""

import secrets
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from dramatiq import Message, MessageProxy
from dramatiq.brokers.redis import RedisBroker
from dramatiq.common import dq_name, q_name, xq_name
from dramatiq.errors import DecodeError

from ..core.errors import ConfigurationError
from ..core.message_options import REDELIVERED
from ..core.outage import Outage
from ..core.parcels import Parcel
from ..store.companion import ScriptCall
from ..store.link import Client, Link, describe, has_had_no_effect
from .broker import BrokerAdapter, BrokerConsumer, QueueDepth
from .failures import BROKER_ERRORS
from .redis_admin import REDIS_ID, RedisAdmin
from .redis_consumer import RedisConsumer
from .redis_heartbeats import Heartbeats
from .redis_scripts import OVERFILL, guard_scripts, has_consumer_fields, has_key_names, has_script_arguments
from .worker import plain_message

_HEARTBEAT = f"""{OVERFILL}
local time = redis.call('TIME')
redis.call('ZADD', KEYS[1] .. ':__heartbeats__', 'XX', time[1] * 1000 + math.floor(time[2] / 1000), ARGV[1])
"""
_HAS_MARK = "return redis.call('EXISTS', KEYS[1])"
_PUT_MARK = f"""{OVERFILL}
return redis.call('SET', KEYS[1], '1', 'PX', {3650 * 86400 * 1000})
"""
_ADD_DEAD_LETTER = f"""{OVERFILL}
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[1], ARGV[3], ARGV[1])
"""


class RedisAdapter(BrokerAdapter):
    kind = "redis"
    recovers_delayed_messages = False
    expires_dead_letters = True
    can_be_marked = True

    def __init__(self, broker: Any, outage: Outage) -> None:
        super().__init__(broker, outage)
        guard_scripts(broker)

    @property
    def dead_letter_seconds(self) -> float:
        return float(self.broker.dead_message_ttl / 1000)

    def open_admin(self) -> RedisAdmin:
        return RedisAdmin(self.broker)

    def describe(self) -> str:
        return describe(self.broker.client)

    def address(self) -> str:
        pool = getattr(self.broker.client, "connection_pool", None)
        return f"{self.describe()} {pool.connection_kwargs.get('db', 0) if pool else 0} {self.broker.namespace}"

    def find_marks(self, ids: Collection[str]) -> set[str] | None:
        try:
            return {each for each in ids if self._run_on_mark(_HAS_MARK, each)}
        except BROKER_ERRORS:
            return None

    def put_marks(self, ids: Collection[str]) -> bool | None:
        try:
            return all(self._run_on_mark(_PUT_MARK, each) for each in ids)
        except BROKER_ERRORS:
            return None

    def _run_on_mark(self, source: str, id: str) -> Any:
        """A link of its own keeps to the time that a send has left."""
        key = f"{self.broker.namespace}:__dq__:{id}"
        with closing(Link(self.broker.client, key)) as link:
            return link.send(("EVAL", source, 1, key))

    def own_redis(self) -> tuple[Client | None, str | None]:
        return self.broker.client, self.broker.namespace

    def can_send_all(self) -> bool:
        broker = self.broker
        is_stock = type(broker)._dispatch is RedisBroker._dispatch and "do_enqueue" not in dir(broker)
        return is_stock and "dq_enqueue" in vars(broker).get("scripts", ()) and has_key_names()

    def copy_to_send(self, message: Message[Any]) -> Message[Any]:
        copy = super().copy_to_send(message)
        copy.options.pop(REDIS_ID, None)
        return copy

    def addressed(self, message: Message[Any], delay: int | None) -> Message[Any]:
        if REDIS_ID not in message.options:
            message.options[REDIS_ID] = secrets.token_hex(16)
        return super().addressed(message, delay)

    def send_all(self, parcels: Sequence[Parcel]) -> None:
        arguments: list[object] = ["enqueue", 0]
        earlier = [parcel.state for parcel in parcels]
        for parcel in parcels:
            arguments += parcel.message.queue_name, parcel.message.options[REDIS_ID], parcel.body
            parcel.state = "unknown"
        try:
            self.broker.scripts["dq_enqueue"](keys=[self.broker.namespace], args=arguments)
        except BROKER_ERRORS as error:
            for parcel, state in zip(parcels, earlier, strict=True) if has_had_no_effect(error) else ():
                parcel.state = state
            raise
        for parcel in parcels:
            parcel.state = "sent"

    def compatibility_checks(self) -> dict[str, Callable[[], object]]:
        broker = self.broker
        return {
            "the arguments of its Redis broker's script": partial(has_script_arguments, broker),
            "its Redis consumer": partial(has_consumer_fields, broker),
            "the keys of its Redis broker": has_key_names,
        }

    def start_worker(self, now: Callable[[], int], threads: int) -> None:
        if self.broker.client.get_encoder().decode_responses:
            raise ConfigurationError(
                "Dramatiq cannot read messages with decode_responses=True; give the broker a client without it."
            )
        self._heartbeats, self._threads = Heartbeats(self.broker, now), threads
        # By queue, the Redis ids of the messages that this worker has and has not acknowledged.
        self._in_hand: defaultdict[str, set[str]] = defaultdict(set)

    def heartbeat(self) -> ScriptCall:
        return ScriptCall(self.broker.client, _HEARTBEAT, self.broker.namespace, [self.broker.broker_id])

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        # A worker drops its delayed messages with their consumer.
        in_hand = self._in_hand[queue] if queue == q_name(queue) else set()
        consumer = self._open_consumer(queue, prefetch, timeout)
        return RedisConsumer(self, consumer, queue, self._heartbeats, in_hand, self._threads)

    def is_redelivered(self, message: MessageProxy) -> bool:
        return REDELIVERED in plain_message(message).options

    def encode_for_storage(self, message: Message[Any]) -> bytes:
        if REDIS_ID not in message.options and REDELIVERED not in message.options:
            return message.encode()
        copy = message.copy()
        copy.options.pop(REDIS_ID, None)
        copy.options.pop(REDELIVERED, None)
        return copy.encode()

    def dead_letter(self, queue: str, encoded: bytes) -> None:
        redis_id, key = str(uuid.uuid4()), f"{self.broker.namespace}:{xq_name(queue)}"
        with suppress(DecodeError):
            encoded = Message.decode(encoded).copy(options={REDIS_ID: redis_id}).encode()
        self.broker.client.eval(_ADD_DEAD_LETTER, 2, key, f"{key}.msgs", redis_id, encoded, time.time_ns() // 10**6)

    def queue_depths(self, queues: Sequence[str]) -> dict[str, QueueDepth]:
        namespace, pipeline = self.broker.namespace, self.broker.client.pipeline(transaction=False)
        for queue in queues:
            pipeline.llen(f"{namespace}:{queue}")
            # Workers fetch delayed messages early, so the list of that queue is empty.
            pipeline.hlen(f"{namespace}:{dq_name(queue)}.msgs")
            pipeline.zcard(f"{namespace}:{xq_name(queue)}")
        counts = iter(pipeline.execute())
        return {queue: QueueDepth(next(counts), next(counts), next(counts)) for queue in queues}

    def _bodies_to_flush(self, queue: str) -> Iterator[bytes]:
        for name in (queue, dq_name(queue)):
            yield from (body for _, body in self.broker.client.hscan_iter(f"{self.broker.namespace}:{name}.msgs"))
