"""The adapter for Dramatiq's Redis broker."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from dramatiq import Consumer, Message, MessageProxy
from dramatiq.common import dq_name, q_name, xq_name
from dramatiq.errors import DecodeError

from ..core.errors import ConfigurationError
from ..core.logs import logger
from ..core.message_options import REDELIVERED, SENT
from ..core.outage import Outage
from ..store.companion import ScriptCall
from ..store.link import Client, Link, describe
from .broker import BrokerAdapter, BrokerConsumer, QueueDepth
from .failures import BROKER_ERRORS
from .redis_admin import REDIS_ID, RedisAdmin
from .redis_scripts import OVERFILL, filter_dispatch, guard_scripts, has_script_arguments
from .worker import plain_message

_MAINTENANCE_SECONDS = 5.0
_STRAY_CHECK_SECONDS = 60.0
# Long enough for a live worker to give up on a dead connection and make another.
_RECONNECT_SECONDS = 10.0
# The message may have been acknowledged since it was read.
_REPLACE = f"""{OVERFILL}
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[1], unpack(ARGV)) end
"""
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

    def compatibility_checks(self) -> dict[str, Callable[[], object]]:
        broker = self.broker
        return {
            "the arguments of its Redis broker's script": partial(has_script_arguments, broker),
            "its Redis consumer": lambda: broker.consumer_class(broker, "check", 1, 1).message_cache == [],
        }

    def start_worker(self, now: Callable[[], int]) -> None:
        if self.broker.client.get_encoder().decode_responses:
            raise ConfigurationError(
                "Dramatiq cannot read messages with decode_responses=True; give the broker a client without it."
            )
        self._heartbeats = _Heartbeats(self.broker, now)
        # By queue, the Redis ids of the messages that this worker has and has not acknowledged.
        self._in_hand: defaultdict[str, set[str]] = defaultdict(set)

    def heartbeat(self) -> ScriptCall:
        return ScriptCall(self.broker.client, _HEARTBEAT, self.broker.namespace, [self.broker.broker_id])

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        # A worker drops its delayed messages with their consumer.
        in_hand = self._in_hand[queue] if queue == q_name(queue) else set()
        return _RedisConsumer(self, self._open_consumer(queue, prefetch, timeout), queue, self._heartbeats, in_hand)

    def is_redelivered(self, message: MessageProxy) -> bool:
        return REDELIVERED in plain_message(message).options

    def encode_for_storage(self, message: Message[Any]) -> bytes:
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


def return_strays(broker: Any, queue: str, in_hand: Collection[str]) -> None:
    """Requeues the messages that Redis gave this worker but that the worker does not have, as after a lost reply."""
    fetched = broker.client.smembers(f"{broker.namespace}:__acks__.{broker.broker_id}.{queue}")
    for redis_id in {member.decode() for member in fetched}.difference(in_hand):
        try:
            message = Message.decode(broker.client.hget(f"{broker.namespace}:{queue}.msgs", redis_id))
            # A message that does not carry its own id could never be acknowledged.
            is_sound = message.options.get(REDIS_ID) == redis_id
        except DecodeError:
            is_sound = False
        (broker.do_requeue if is_sound else broker.do_nack)(queue, redis_id)


def _mark_abandoned(broker: Any, queue: str, milliseconds: int) -> None:
    """Marks the messages that the broker is about to take back from dead workers, as RabbitMQ does by itself."""
    client, messages = broker.client, f"{broker.namespace}:{queue}.msgs"
    for worker in client.zrangebyscore(
        f"{broker.namespace}:__heartbeats__", 0, milliseconds - broker.heartbeat_timeout
    ):
        for redis_id in client.smembers(f"{broker.namespace}:__acks__.{worker.decode()}.{queue}"):
            with suppress(DecodeError):
                if SENT in (message := Message.decode(client.hget(messages, redis_id) or b"")).options:
                    client.eval(_REPLACE, 1, messages, redis_id, message.copy(options={REDELIVERED: True}).encode())


class _Heartbeats:
    """Makes the broker look for dead workers on a timer, and judge them by Redis's clock.

    By default, the broker looks on one call in a thousand, and uses each worker's own clock.
    """

    def __init__(self, broker: Any, now: Callable[[], int]) -> None:
        self._broker = broker
        self._now = now
        self._last_call = time.monotonic()
        self._maintained: defaultdict[str, float] = defaultdict(float)
        # This worker may be starting as an outage ends.
        self.put_off()
        filter_dispatch(broker, self._adjust)

    def _adjust(self, command: str, queue: str) -> tuple[int, bool]:
        self._last_call = now = time.monotonic()
        interval = min(_MAINTENANCE_SECONDS, self._broker.heartbeat_timeout / 2000)
        is_due = command == "fetch" and now >= max(self._not_before, self._maintained[queue] + interval)
        milliseconds = self._now() // 1000
        if is_due:
            self._maintained[queue] = now
            if queue == q_name(queue):
                _mark_abandoned(self._broker, queue, milliseconds)
        return milliseconds, is_due

    def put_off(self) -> None:
        """Postpones the search for dead workers. After an outage, every worker looks dead until its next call."""
        self._not_before = time.monotonic() + min(_RECONNECT_SECONDS, self._broker.heartbeat_timeout / 1000)

    def keep_alive(self, queue: str) -> None:
        """Sends a heartbeat if one is due.

        A worker that holds as many messages as it may makes no other call, and would look dead.
        """
        if time.monotonic() - self._last_call > self._broker.heartbeat_timeout / 3000:
            self._broker.do_requeue(queue)


class _RedisConsumer(BrokerConsumer):
    """A consumer that survives Redis's errors, which would otherwise end its thread or strand its messages."""

    _consumer: Any

    def __init__(
        self, adapter: BrokerAdapter, consumer: Consumer, queue: str, heartbeats: _Heartbeats, in_hand: set[str]
    ) -> None:
        super().__init__(adapter, consumer)
        self._queue = queue
        self._heartbeats = heartbeats
        self._in_hand = in_hand
        self._check_at = 0.0

    def receive(self) -> MessageProxy | None:
        try:
            if time.monotonic() >= self._check_at and not self._consumer.message_cache:
                self._return_strays()
            message: MessageProxy | None = next(self._consumer)
            if message is None:
                self._heartbeats.keep_alive(self._queue)
        except DecodeError:
            logger.error("A message on queue %r cannot be decoded, and goes to its dead letters.", self._queue)
            self._check_at = 0.0
            return None
        except BROKER_ERRORS as error:
            self._adapter.note_failure(error)
            self._heartbeats.put_off()
            self._check_at = 0.0
            time.sleep(0.5)
            return None
        self._adapter.outage.succeeded()
        if message is not None:
            # Another producer may have left the id out. The check for strays sets such a message aside.
            self._in_hand.add(plain_message(message).options.setdefault(REDIS_ID, ""))
        return message

    def acknowledge(self, message: MessageProxy, has_layers: bool) -> None:
        (self._consumer.nack if message.failed else self._consumer.ack)(message)
        self._in_hand.discard(plain_message(message).options[REDIS_ID])

    def requeue(self, messages: list[MessageProxy]) -> None:
        self._in_hand.difference_update(message.options[REDIS_ID] for message in messages)
        self._if_reachable(partial(self._consumer.requeue, messages))

    def close(self) -> None:
        if self._consumer.message_cache or not self._check_at:
            self._if_reachable(self._return_strays)

    def _return_strays(self) -> None:
        return_strays(self._adapter.broker, self._queue, self._in_hand.copy())
        # A Redis that was frozen may still run a fetch that the client has given up on.
        self._check_at = time.monotonic() + (1.0 if self._adapter.outage.is_on else _STRAY_CHECK_SECONDS)

    def _if_reachable(self, step: Callable[[], None]) -> None:
        """Runs a step that gives messages back, unless Redis is unreachable.

        Messages that are left over return with the next consumer's check for strays, or once this worker counts as
        dead.
        """
        # A frozen Redis would hold up a stop for one socket timeout per consumer.
        if self._adapter.outage.just_failed:
            return
        try:
            step()
        except BROKER_ERRORS as error:
            self._adapter.note_failure(error)
