"""Any other Dramatiq broker, such as one on PostgreSQL or SQS. It is used only through Dramatiq's public interface."""

import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn

from dramatiq import Broker, Message, MessageProxy
from dramatiq.errors import QueueNotFound

from ..core.errors import ConfigurationError
from ..core.message_options import DEAD, KEEPS_PLACE
from ..core.outage import Outage
from ..store.ids import broker_id
from .admin import BrokerAdmin
from .broker import BrokerAdapter, BrokerConsumer
from .failures import mark_as_temporary

KIND = "third-party"
NO_DEAD_LETTERS = "Dramatiq has no public way to read a third-party broker's queues or dead letters. Use its own tools."

# These say that the message is at fault, and not the server.
_PERMANENT = (TypeError, ValueError, QueueNotFound)
# A send that fails this often, although the broker carries other messages each time in between, is refused for good.
_MOST_FAILURES = 5
_MOST_FAILING_MESSAGES = 10_000
_PAUSE_SECONDS = 0.02


class GenericConsumer(BrokerConsumer):
    _adapter: "GenericAdapter"
    #: The broker's consumer may have fetched more messages than it has handed over, unless its last answer was None.
    _is_drained = False

    def receive(self) -> MessageProxy | None:
        if self._is_drained and len(self._copied) >= self._prefetch:
            # The worker would otherwise draw the whole queue into Redis.
            time.sleep(_PAUSE_SECONDS)
            return None
        message = super().receive()
        self._is_drained = message is None
        if message is None:
            return None
        self._adapter.messages_carried += 1
        self._prepare(message)
        if not message.options.pop(DEAD, False):
            return message
        message.fail()
        self._consumer.nack(message)
        return None

    def _prepare(self, message: MessageProxy) -> None:
        """Removes the options that were only meant for the way here."""
        if "eta" not in message.options:
            # A broker that delays messages by itself skips the move from the delay queue, which would remove this.
            message.options.pop(KEEPS_PLACE, None)

    def acknowledge(self, message: MessageProxy, has_layers: bool) -> None:
        """A connection error is raised, so that the call is repeated: the broker may not take the message back."""
        (self._consumer.nack if message.failed else self._ack)(message)


class GenericAdapter(BrokerAdapter):
    kind = KIND
    recovers_delayed_messages = False
    can_peek = False
    takes_messages_back = True
    can_be_marked = True
    _mark = ""

    def __init__(self, broker: Any, outage: Outage) -> None:
        super().__init__(broker, outage)
        self.messages_carried = 0
        self._enqueue = broker.enqueue
        # By message id: how often its send has failed on a working broker, and `messages_carried` at the last failure.
        self._failures: dict[str, tuple[int, int]] = {}

    def address(self) -> str:
        """Dramatiq's interface has no address. A `namespace` is what keeps two apps' queues apart on SQS."""
        base = [each for each in type(self.broker).__mro__ if issubclass(each, Broker) and each is not Broker][-1]
        names = (getattr(self.broker, each, None) or "" for each in ("namespace", "dq_app"))
        return " ".join([base.__name__, *map(str, names)])

    def identity(self) -> str | None:
        """Returns text that no other broker has, or None if the broker cannot be asked."""
        return self.address()

    def find_marks(self, ids: Collection[str]) -> set[str] | None:
        """Nothing can be stored on the broker, so its only mark is the one that follows from its identity."""
        if (identity := self.identity()) is None:
            return None
        self._mark = broker_id(identity)
        return {self._mark} & {*ids}

    def new_mark(self, free_id: str) -> str:
        return self._mark

    def put_marks(self, ids: Collection[str]) -> bool:
        return True

    def transport(self) -> Callable[..., Message[Any]]:
        return self._send

    def open_admin(self) -> "_GenericAdmin":
        return _GenericAdmin(self)

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        return GenericConsumer(self, self._open_consumer(queue, prefetch, timeout), queue, prefetch)

    def dead_letter(self, queue: str, encoded: bytes) -> None:
        """Only a consumer can reject a message, so the job goes through its queue once more, marked as dead."""
        message = Message.decode(encoded).copy(queue_name=queue, options={DEAD: True})
        message.options.pop("eta", None)
        self._send(message)

    def _send(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        try:
            sent: Message[Any] = self._enqueue(message, delay=delay)
        except Exception as error:
            if not isinstance(error, _PERMANENT) and self._may_try_again(message.message_id):
                mark_as_temporary(error)
            raise
        self.messages_carried += 1
        self._failures.pop(message.message_id, None)
        return sent

    def _may_try_again(self, message_id: str) -> bool:
        """The broker's errors are unknown here, so any of them is an outage until other messages prove otherwise."""
        count, carried = self._failures.pop(message_id, (0, -1))
        count += carried != self.messages_carried
        if len(self._failures) >= _MOST_FAILING_MESSAGES:
            self._failures.clear()
        if count < _MOST_FAILURES:
            self._failures[message_id] = count, self.messages_carried
        return count < _MOST_FAILURES

    def _bodies_to_flush(self, queue: str) -> Iterator[bytes]:
        return iter(())


class _GenericAdmin(BrokerAdmin):
    def __init__(self, adapter: GenericAdapter) -> None:
        self._adapter = adapter

    def send(self, message: Message[Any], delay: int | None) -> None:
        self._adapter.transport()(message, delay=delay)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigurationError(NO_DEAD_LETTERS)

    count_ready = count_dead_letters = dead_letters = replay = delete = _refuse
