"""Finds the dead workers of Dramatiq's Redis broker, and keeps a live worker from looking dead."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dramatiq import Message
from dramatiq.common import q_name
from dramatiq.errors import DecodeError

from ..core.message_options import REDELIVERED, SENT
from .redis_scripts import OVERFILL, filter_dispatch

_MAINTENANCE_SECONDS = 5.0
# Long enough for a live worker to give up on a dead connection and make another.
_RECONNECT_SECONDS = 10.0
# The message may have been acknowledged since it was read.
_REPLACE = f"""{OVERFILL}
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[1], unpack(ARGV)) end
"""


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


class Heartbeats:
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
        now = time.monotonic()
        if command != "enqueue":
            self._last_call = now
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
