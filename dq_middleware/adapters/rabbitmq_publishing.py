"""Publishes many messages to RabbitMQ, and then waits for all of their confirmations.

pika's blocking channel waits after each message, so this uses the channel underneath it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pika

from ..core.parcels import Parcel
from .rabbitmq_subscription import closing_reason

_WAIT_SLICE = 0.1


class Publication:
    def __init__(self, channel: Any, parcels: Sequence[Parcel]) -> None:
        """`channel` must be new, since confirmations name messages by their number on the channel."""
        #: The parcels for which RabbitMQ has no queue.
        self.unroutable: list[Parcel] = []
        self._channel = channel
        self._unconfirmed = dict(enumerate(parcels, 1))

    def publish(self) -> None:
        """Sets the state of each parcel. It raises if the channel or the connection fails."""
        channel, inner = self._channel, self._channel._impl
        inner.confirm_delivery(ack_nack_callback=self._note_confirmation)
        inner.add_on_return_callback(self._note_return)
        for parcel in self._unconfirmed.values():
            properties = pika.BasicProperties(delivery_mode=2, priority=parcel.message.options.get("broker_priority"))
            parcel.state = "unknown"
            inner.basic_publish("", parcel.message.queue_name, parcel.body, properties, mandatory=True)
        while self._unconfirmed:
            channel.connection.process_data_events(time_limit=_WAIT_SLICE)
            if self._unconfirmed and not channel.is_open:
                raise closing_reason(channel) or pika.exceptions.ChannelWrongStateError("The channel has closed.")
        with suppress(pika.exceptions.AMQPError):
            channel.close()

    def _note_return(self, _: object, __: object, ___: object, body: bytes) -> None:
        """RabbitMQ returns a message before it confirms it."""
        for parcel in self._unconfirmed.values():
            if parcel.body == body and parcel.state == "unknown":
                parcel.state = "unsent"
                return self.unroutable.append(parcel)
        return None

    def _note_confirmation(self, frame: Any) -> None:
        method, last = frame.method, frame.method.delivery_tag
        for tag in [tag for tag in self._unconfirmed if tag <= last] if method.multiple else [last]:
            if (parcel := self._unconfirmed.pop(tag, None)) and parcel.state == "unknown":
                parcel.state = "sent" if isinstance(method, pika.spec.Basic.Ack) else "unsent"
        if not self._unconfirmed:
            # This ends the wait.
            self._channel.connection.add_callback_threadsafe(lambda: None)
