"""Stands between a worker and one of its broker's consumers, so that every acknowledgement goes to the completer."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from dramatiq import Consumer, MessageProxy

from ..adapters.broker import BrokerConsumer
from .dispatcher import WokenMessage

_numbers = itertools.count()


class WorkerConsumer(Consumer):
    def __init__(self, consumer: BrokerConsumer, complete: Callable[[MessageProxy], None]) -> None:
        self._consumer = consumer
        self._complete = complete

    def __next__(self) -> Any:
        message: Any = self._consumer.receive()
        if message is not None:
            # RabbitMQ's tags start again on a new connection, where an old one would acknowledge another message.
            message.dq_consumer, message.dq_number = self._consumer, next(_numbers)
        return message

    def ack(self, message: MessageProxy) -> None:
        self._complete(message)

    nack = ack

    def requeue(self, messages: Iterable[MessageProxy]) -> None:
        """The worker is stopping, and these never became deliveries."""
        from_broker = []
        for message in messages:
            if isinstance(message, WokenMessage):
                message.dispatcher.give_back(message.claim)
            else:
                from_broker.append(message)
        self._consumer.requeue(from_broker)

    def close(self) -> None:
        self._consumer.close()
