"""Stands between a worker and its broker's consumers."""

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from dramatiq import Consumer, MessageProxy
from dramatiq.brokers.redis import RedisBroker
from dramatiq.common import q_name
from dramatiq.errors import BrokerConnectionError, DecodeError

from ..failures import BROKER_ERRORS
from . import internals
from .app import App
from .waker import WokenMessage

if TYPE_CHECKING:
    from .station import Station

logger = logging.getLogger("dq_middleware")

_MAINTENANCE_SECONDS = 5.0
_STRAY_CHECK_SECONDS = 60.0
# Long enough for a live worker to give up on a dead connection and make another.
_RECONNECT_SECONDS = 10.0

_received = itertools.count()


class RoomConsumer(Consumer):
    """Sends every acknowledgement through the station, which knows woken jobs from the broker's."""

    def __init__(self, station: "Station", inner: Consumer) -> None:
        self._station = station
        self._app = station.app
        self._inner = inner

    def __next__(self) -> MessageProxy | None:
        try:
            message = next(self._inner)
        except BrokerConnectionError as error:
            self._app.broker_failed(error)
            raise
        self._app.broker_outage.succeeded()
        if message is not None:
            # RabbitMQ's tags start again on a new connection, where an old one would settle another message.
            cast(Any, message).dq_consumer = self._inner
        return _numbered(message)

    def ack(self, message: MessageProxy) -> None:
        self._station.completer.settle(message, self._confirm)

    nack = ack

    def _confirm(self, message: MessageProxy) -> None:
        consumer = cast(Any, message).dq_consumer
        # If the connection has gone, the broker has already taken the message back.
        with suppress(BrokerConnectionError):
            (consumer.nack if message.failed else consumer.ack)(message)

    def requeue(self, messages: Iterable[MessageProxy]) -> None:
        from_broker = []
        for message in messages:
            if isinstance(message, WokenMessage):
                self._station.waker.give_back(message)
            else:
                from_broker.append(message)
        self._requeue(from_broker)

    def _requeue(self, messages: list[MessageProxy]) -> None:
        self._inner.requeue(messages)

    def close(self) -> None:
        self._inner.close()


def _numbered(message: MessageProxy | None) -> MessageProxy | None:
    """Threads may start messages in another order than this, and `Debounce` needs to know."""
    if message is not None:
        cast(Any, message).dq_received = next(_received)
    return message


class RabbitmqRoomConsumer(RoomConsumer):
    """RabbitMQ moves a rejected message to the dead letters with no confirmation, so a crash can lose it."""

    def __init__(self, station: "Station", inner: Consumer) -> None:
        super().__init__(station, inner)
        self._bodies = internals.RabbitmqBodies(inner)

    def __next__(self) -> MessageProxy | None:
        if (message := super().__next__()) is not None:
            cast(Any, message).dq_body = self._bodies.latest
        return message

    def _confirm(self, message: Any) -> None:
        broker, plan = cast(Any, self._app.broker), self._app.plans.get(message.actor_name)
        has_promise = plan is not None and plan.has_layers and broker.confirm_delivery
        if message.failed and has_promise and internals.is_connected(message.dq_consumer):
            # If that fails, RabbitMQ's own way is left.
            with suppress(*BROKER_ERRORS):
                internals.bury(broker, q_name(message.queue_name), message.dq_body)
                message.dq_consumer.ack(message)
                return
        super()._confirm(message)


class RedisUpkeep:
    """Has the Redis broker look for dead workers on a timer, by Redis's clock.

    Left to itself it looks on one call in a thousand, and by each worker's own clock.
    """

    def __init__(self, app: App, broker: RedisBroker) -> None:
        self.broker = broker
        #: By queue, the Redis ids of the messages that this worker has and has not settled.
        self.in_hand: defaultdict[str, set[str]] = defaultdict(set)
        self._store = app.store
        self._last_call = time.monotonic()
        self._maintained: defaultdict[str, float] = defaultdict(float)
        # This worker may be starting as an outage ends.
        self.put_off()
        internals.filter_dispatch(broker, self._adjust)

    def _adjust(self, command: str, queue: str) -> tuple[int, bool]:
        self._last_call = now = time.monotonic()
        interval = min(_MAINTENANCE_SECONDS, self.broker.heartbeat_timeout / 2000)
        is_due = command == "fetch" and now >= max(self._not_before, self._maintained[queue] + interval)
        if is_due:
            self._maintained[queue] = now
        return self._store.now() // 1000, is_due

    def put_off(self) -> None:
        """After an outage every worker looks dead until it has been heard from again."""
        self._not_before = time.monotonic() + min(_RECONNECT_SECONDS, self.broker.heartbeat_timeout / 1000)

    def keep_alive(self, queue: str) -> None:
        """A worker with all the messages that it may hold makes no call, and would pass for dead."""
        if time.monotonic() - self._last_call > self.broker.heartbeat_timeout / 3000:
            internals.send_heartbeat(self.broker, queue)


class RedisRoomConsumer(RoomConsumer):
    """Also rides out Redis's errors, which would end the consumer's thread or strand its messages."""

    def __init__(self, station: "Station", inner: Consumer, upkeep: RedisUpkeep, queue: str) -> None:
        super().__init__(station, inner)
        self._upkeep = upkeep
        self._queue = queue
        # A worker drops its delayed messages with their consumer.
        self._in_hand = upkeep.in_hand[queue] if queue == q_name(queue) else set()
        self._check_at = 0.0

    def __next__(self) -> MessageProxy | None:
        try:
            if time.monotonic() >= self._check_at and not internals.has_unread_messages(self._inner):
                self._return_strays()
            message = next(self._inner)
            if message is None:
                self._upkeep.keep_alive(self._queue)
        except DecodeError:
            logger.error("A message on queue %r cannot be decoded, and goes to its dead letters.", self._queue)
            self._check_at = 0.0
            return None
        except BROKER_ERRORS as error:
            self._app.broker_failed(error)
            self._upkeep.put_off()
            self._check_at = 0.0
            time.sleep(0.5)
            return None
        self._app.broker_outage.succeeded()
        if message is not None:
            # Another producer may have left the id out. The check for strays sets such a message aside.
            self._in_hand.add(message.options.setdefault(internals.REDIS_ID, ""))
        return _numbered(message)

    def _return_strays(self) -> None:
        internals.return_strays(self._upkeep.broker, self._queue, self._in_hand.copy())
        # A Redis that stood still may yet run a fetch that was given up on.
        self._check_at = time.monotonic() + (1.0 if self._app.broker_outage.is_on else _STRAY_CHECK_SECONDS)

    def _confirm(self, message: MessageProxy) -> None:
        (self._inner.nack if message.failed else self._inner.ack)(message)
        self._in_hand.discard(message.options[internals.REDIS_ID])

    def _requeue(self, messages: list[MessageProxy]) -> None:
        self._in_hand.difference_update(message.options[internals.REDIS_ID] for message in messages)
        self._if_reachable(partial(self._inner.requeue, messages))

    def close(self) -> None:
        if internals.has_unread_messages(self._inner) or not self._check_at:
            self._if_reachable(self._return_strays)

    def _if_reachable(self, step: Callable[[], None]) -> None:
        """What is left comes back with the next consumer's check, or once this worker counts as dead."""
        # A frozen Redis would hold up a stop for one socket timeout per consumer.
        if self._app.broker_outage.just_failed:
            return
        try:
            step()
        except BROKER_ERRORS as error:
            self._app.broker_failed(error)
