"""The consumer that a worker gets in place of its broker's."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from dramatiq import Consumer, MessageProxy

from ..adapters.broker import BrokerConsumer
from .custody import Custody
from .dispatcher import WokenMessage


class WorkerConsumer(Consumer):
    """Wraps a broker's consumer, so that every acknowledgement from the worker goes to `complete`."""

    _numbers = itertools.count()

    def __init__(
        self,
        consumer: BrokerConsumer,
        complete: Callable[[MessageProxy], None],
        custody: Custody | None = None,
        take_grants: Callable[[Sequence[MessageProxy]], None] = lambda _: None,
        note_first_use: Callable[[], None] | None = None,
    ) -> None:
        """The worker can acknowledge the queue's messages from the time when `note_first_use` is called."""
        self._take_grants, self._note_first_use = take_grants, note_first_use
        self._fetched: deque[MessageProxy] = deque()
        self._custody = custody
        self._consumer = consumer
        self._complete = complete
        if custody:
            consumer.on_close = partial(custody.drop_unstarted, consumer)

    def __next__(self) -> Any:
        message: Any = self._fetched.popleft() if self._fetched else self._fetch()
        if message is not None:
            # Remember the consumer: RabbitMQ's tags restart on a new connection, where an old tag would acknowledge
            # another message.
            message.dq_consumer, message.dq_number = self._consumer, next(self._numbers)
            message.dq_custody = self._custody
            if self._custody:
                self._custody.receive(message, self._consumer)
        return message

    def _fetch(self) -> MessageProxy | None:
        if self._note_first_use:
            self._note_first_use()
            self._note_first_use = None
        first = self._consumer.receive()
        if first is not None and (rest := self._consumer.receive_rest()):
            self._fetched.extend(rest)
            self._take_grants([first, *rest])
        return first

    def ack(self, message: MessageProxy) -> None:
        self._complete(message)

    nack = ack

    def requeue(self, messages: Iterable[MessageProxy]) -> None:
        """Gives back the messages that never became deliveries, because the worker is stopping."""
        from_broker = []
        for message in messages:
            if isinstance(message, WokenMessage):
                message.dispatcher.give_back(message.claim)
            elif not (self._custody and self._custody.give_back(message)):
                from_broker.append(message)
        self._consumer.requeue(from_broker)

    def close(self) -> None:
        if self._fetched:
            fetched, self._fetched = list(self._fetched), deque()
            self._consumer.requeue(fetched)
        self._consumer.close()
