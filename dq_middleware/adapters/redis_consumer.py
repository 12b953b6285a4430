"""Consumes a queue of Dramatiq's Redis broker."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, cast

from dramatiq import Consumer, Message, MessageProxy
from dramatiq.common import compute_backoff, q_name
from dramatiq.errors import DecodeError

from ..core.logs import logger
from .broker import BrokerAdapter, BrokerConsumer
from .failures import BROKER_ERRORS
from .redis_admin import REDIS_ID
from .redis_heartbeats import Heartbeats
from .redis_scripts import acknowledge_all, has_stock_consumer
from .worker import plain_message

_STRAY_CHECK_SECONDS = 60.0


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


class RedisConsumer(BrokerConsumer):
    """A consumer that survives Redis's errors, which would otherwise end its thread or strand its messages.

    With a full prefetch, Dramatiq's consumer sleeps for a time that grows. This one is woken when there is room.
    """

    _consumer: Any

    def __init__(
        self, adapter: BrokerAdapter, consumer: Consumer, queue: str, heartbeats: Heartbeats, in_hand: set[str],
        threads: int,
    ) -> None:  # fmt: skip
        super().__init__(adapter, consumer, queue)
        self.can_batch = queue == q_name(queue) and has_stock_consumer(adapter.broker, consumer)
        self._has_room = threading.Event()
        # Waking it for each free place would cost a call per job. So it is woken when a thread could run out of jobs.
        prefetch = self._consumer.prefetch
        self._fetch_below = min(prefetch, max(threads, prefetch // 2) + 1)
        self._heartbeats = heartbeats
        self._in_hand = in_hand
        self._check_at = 0.0

    def receive(self) -> MessageProxy | None:
        try:
            if time.monotonic() >= self._check_at and not self._consumer.message_cache:
                self._return_strays()
            message = self._next()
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

    def receive_rest(self) -> list[MessageProxy]:
        messages = []
        while self.can_batch and any(self._consumer.message_cache) and (message := self.receive()) is not None:
            messages.append(message)
        return messages

    def acknowledge(self, message: MessageProxy, has_layers: bool) -> None:
        (self._consumer.nack if message.failed else self._consumer.ack)(message)
        self._in_hand.discard(plain_message(message).options[REDIS_ID])
        if self.can_batch:
            self.make_room(message)

    def make_room(self, message: MessageProxy) -> None:
        outstanding = self._consumer.queued_message_ids
        outstanding.discard(plain_message(message).message_id)
        if len(outstanding) < self._fetch_below and not self._has_room.is_set():
            self._has_room.set()

    def acknowledge_all(self, messages: Sequence[MessageProxy]) -> None:
        redis_ids = [plain_message(message).options[REDIS_ID] for message in messages]
        acknowledge_all(self._adapter.broker, self._queue, redis_ids)
        self._in_hand.difference_update(redis_ids)

    def requeue(self, messages: list[MessageProxy]) -> None:
        self._in_hand.difference_update(message.options[REDIS_ID] for message in messages)
        self._if_reachable(partial(self._consumer.requeue, messages))

    def close(self) -> None:
        if self._consumer.message_cache or not self._check_at:
            self._if_reachable(self._return_strays)

    def _next(self) -> MessageProxy | None:
        consumer = self._consumer
        if consumer.message_cache or not self.can_batch:
            return cast(MessageProxy | None, next(consumer))
        self._has_room.clear()
        if consumer.outstanding_message_count >= (self._fetch_below if self.has_more else consumer.prefetch):
            consumer.misses, milliseconds = compute_backoff(consumer.misses, max_backoff=consumer.timeout)
            self._has_room.wait(milliseconds / 1000)
        if (room := consumer.prefetch - consumer.outstanding_message_count) <= 0:
            return None
        message: MessageProxy | None = next(consumer)
        self.has_more = message is not None and len(consumer.message_cache) + 1 >= room
        return message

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
