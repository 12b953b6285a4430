"""The interface between a broker and the rest of the package. Each broker's adapter overrides what differs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from dramatiq import Consumer, Message, MessageProxy
from dramatiq.common import current_millis, dq_name
from dramatiq.errors import BrokerConnectionError, DecodeError

from ..core.outage import Outage
from ..core.parcels import Parcel
from ..store.companion import ScriptCall
from ..store.link import Client
from .admin import BrokerAdmin
from .failures import describe_failure
from .worker import plain_message

# The id of the message for which `before_enqueue` has fired already.
_announced: ContextVar[str | None] = ContextVar("dq_announced", default=None)


class QueueDepth(NamedTuple):
    ready: int
    delayed: int
    dead: int


class BrokerConsumer:
    """Wraps one of Dramatiq's consumers. A message is acknowledged to the consumer that delivered it."""

    #: Whether `make_room` and `acknowledge_all` may take the place of `acknowledge` for a message that has not failed.
    can_batch = False
    #: Whether the latest fetch has got all the messages that it had room for.
    has_more = False

    def __init__(self, adapter: "BrokerAdapter", consumer: Consumer, queue: str = "", prefetch: int = 1) -> None:
        self._adapter = adapter
        self._consumer = consumer
        self._queue = queue
        self._prefetch = prefetch
        self._copied = adapter.copied[queue]
        #: Called as soon as `is_open` has become false.
        self.on_close: Callable[[], None] = lambda: None

    @property
    def is_open(self) -> bool:
        """False once the broker is known to have taken back all that this consumer has not acknowledged."""
        return True

    def receive(self) -> MessageProxy | None:
        try:
            message = next(self._consumer)
        except BrokerConnectionError as error:
            self._adapter.note_failure(error)
            raise
        self._adapter.outage.succeeded()
        return message

    def receive_rest(self) -> list[MessageProxy]:
        """Returns the messages that were fetched together with the one that `receive` has just returned."""
        return []

    def make_room(self, message: MessageProxy) -> None:
        """Stops counting a message towards the prefetch, although it is yet to be acknowledged."""
        raise NotImplementedError

    def acknowledge_all(self, messages: Sequence[MessageProxy]) -> None:
        raise NotImplementedError

    def acknowledge(self, message: MessageProxy, has_layers: bool) -> None:
        """Acknowledges a message. If the message has failed, it goes to the dead letters."""
        # If the connection has gone, the broker has already taken the message back.
        with suppress(BrokerConnectionError):
            (self._consumer.nack if message.failed else self._ack)(message)

    def _ack(self, message: MessageProxy) -> None:
        self._consumer.ack(message)

    def as_received(self, message: MessageProxy) -> bytes:
        """Encodes a message that has just arrived. The result is empty if it cannot be encoded."""
        try:
            return self._adapter.encode_for_storage(plain_message(message))
        except Exception:
            return b""

    def as_dead_letter(self, message: MessageProxy) -> bytes:
        """Encodes a failed message as the broker would if it were rejected."""
        return self.as_received(message)

    def acknowledge_early(self, message: MessageProxy) -> None:
        """Acknowledges a message that the waiting room has copied. It counts towards the prefetch until it ends."""
        self._copied.add(id(message))
        try:
            self._ack(message)
        except Exception:
            self._copied.discard(id(message))
            raise

    def note_copy_ended(self, message: MessageProxy) -> None:
        self._copied.discard(id(message))

    def requeue(self, messages: list[MessageProxy]) -> None:
        self._consumer.requeue(messages)

    def close(self) -> None:
        self._consumer.close()


class BrokerAdapter:
    #: The name of this kind of broker, which workers record for operators.
    kind: str
    #: Whether an app on this broker must have a Redis for locks and counters.
    needs_store = True
    #: Whether the broker's own `join` waits for the jobs in the waiting room.
    joins_waiting_jobs = False
    #: Whether the broker takes back the delayed messages that a consumer held when it failed.
    recovers_delayed_messages = True
    #: Whether `queue_depths` counts the delayed messages that workers hold.
    counts_prefetched_messages = True
    #: Whether a dead letter can be read without taking it from its queue.
    can_peek = True
    #: Whether the broker may take a message back from a live worker that has had it for too long.
    takes_messages_back = False
    #: Whether the broker is known to delete a dead letter after `dead_letter_seconds`.
    expires_dead_letters = False
    #: Whether the broker can keep the marks by which store/broker_ids.py knows it.
    can_be_marked = False

    def __init__(self, broker: Any, outage: Outage) -> None:
        self.broker = broker
        self.outage = outage
        #: By queue, the identities of the messages that were acknowledged early and that the worker still has.
        self.copied: defaultdict[str, set[int]] = defaultdict(set)

    @property
    def dead_letter_seconds(self) -> float:
        """How long the broker keeps a dead letter."""
        return 7 * 86400

    def open_admin(self) -> BrokerAdmin:
        """Opens a `BrokerAdmin` for an operator's command. The caller must close it."""
        raise NotImplementedError

    def describe(self) -> str:
        """Returns a description of the broker's address, without the password."""
        return type(self.broker).__name__

    def address(self) -> str:
        """Returns text that is the same in the processes that reach the broker in the same way."""
        return self.kind

    def find_marks(self, ids: Collection[str]) -> set[str] | None:
        """Returns those of the ids that the broker is marked with, or None if it cannot be asked."""
        raise NotImplementedError

    def new_mark(self, free_id: str) -> str:
        """Returns the id for a broker that has no mark yet."""
        return free_id

    def put_marks(self, ids: Collection[str]) -> bool | None:
        """Marks the broker with the ids. Returns False if it refuses that, and None if it cannot be asked."""
        raise NotImplementedError

    def note_failure(self, error: BaseException) -> None:
        self.outage.failed(f"{self.describe()}: {describe_failure(error)}", error)

    def own_redis(self) -> tuple[Client | None, str | None]:
        """Returns the broker's Redis client and namespace, which the store uses by default."""
        return None, None

    def transport(self) -> Callable[..., Message[Any]]:
        """Returns the function that sends a message to the broker. Call this before `enqueue` is wrapped."""
        enqueue: Callable[..., Message[Any]] = self.broker.enqueue
        return enqueue

    def can_send_all(self) -> bool:
        """Tells whether `addressed` and `send_all` do all that the broker's `enqueue` does."""
        return False

    def copy_to_send(self, message: Message[Any]) -> Message[Any]:
        """Returns a copy without the options that belong to an earlier send."""
        # `Message.copy` would take a tenth of a send's time.
        fields = message.queue_name, message.actor_name, message.args, message.kwargs, dict(message.options)
        return type(message)(*fields, message.message_id, message.message_timestamp)

    def addressed(self, message: Message[Any], delay: int | None) -> Message[Any]:
        """Makes the changes to a message that the broker's `enqueue` does. It may change the message in place."""
        if delay is None:
            return message
        return message.copy(queue_name=dq_name(message.queue_name), options={"eta": current_millis() + delay})

    def send_all(self, parcels: Sequence[Parcel]) -> None:
        """Sends the parcels' bodies, and sets their states. It raises if any is not sent."""
        raise NotImplementedError

    def wrap(self, method: str, wrapper: Callable[..., Any]) -> None:
        """Replaces a method of the broker.

        Dramatiq's hooks are not enough: they can neither change what `enqueue` sends nor see the calls to a consumer.
        """
        setattr(self.broker, method, wrapper)

    @contextmanager
    def without_before_enqueue(self, message: Message[Any]) -> Iterator[None]:
        """Keeps the broker from firing `before_enqueue` for a message that the hooks have seen already."""
        # Wrapped only now, since every hook of every job passes through it.
        if getattr(self.broker.emit_before, "func", None) is not _emit_unless_announced:
            self.wrap("emit_before", partial(_emit_unless_announced, self.broker.emit_before))
        token = _announced.set(message.message_id)
        try:
            yield
        finally:
            _announced.reset(token)

    # In a worker

    def compatibility_checks(self) -> dict[str, Callable[[], object]]:
        """Returns this broker's checks of Dramatiq's private parts, by the name of the part that each one checks."""
        return {}

    def start_worker(self, now: Callable[[], int], threads: int) -> None:
        """Prepares the broker for use in a worker. `now` returns the store's time in microseconds."""

    def heartbeat(self) -> ScriptCall | None:
        """Returns the call by which another process can tell the broker that this worker is alive, if there is one."""
        return None

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        return BrokerConsumer(self, self._open_consumer(queue, prefetch, timeout))

    def _open_consumer(self, queue: str, prefetch: int, timeout: int) -> Consumer:
        try:
            consumer: Consumer = type(self.broker).consume(self.broker, queue, prefetch, timeout)
        except BrokerConnectionError as error:
            self.note_failure(error)
            raise
        return consumer

    def is_redelivered(self, message: MessageProxy) -> bool:
        """Tells whether the message was delivered before, as far as the broker reports that."""
        return False

    def set_redelivered(self, woken: MessageProxy, is_redelivered: bool) -> None:
        """Marks a woken message as redelivered or not, in the way that the broker marks its own messages."""

    def encode_for_storage(self, message: Message[Any]) -> bytes:
        """Encodes a message for the waiting room, without the options that only the broker needed."""
        return message.encode()

    def dead_letter(self, queue: str, encoded: bytes) -> None:
        """Adds a message that the broker no longer has to the broker's dead letters."""

    def count_waiting(self, queue: str, change: int) -> None:
        """Notes that jobs have entered the waiting room, or have left it if `change` is negative."""

    def woken_job_ended(self, woken: MessageProxy) -> None:
        """Notes that a woken job has left the waiting room for good."""

    def close_thread(self) -> None:
        """Closes the connections that the calling thread has opened."""

    # Counting and flushing

    def queue_depths(self, queues: Sequence[str]) -> dict[str, QueueDepth]:
        return {}

    def messages_to_flush(self, queue: str) -> Iterator[Message[Any]]:
        """Yields the messages that `flush(queue)` is about to drop. Reading them may already drop them."""
        for body in self._bodies_to_flush(queue):
            with suppress(DecodeError):
                yield Message.decode(body)

    def _bodies_to_flush(self, queue: str) -> Iterator[bytes]:
        raise NotImplementedError

    # For the demo, on a broker that is not a Redis

    def ping(self) -> None:
        raise NotImplementedError

    def delete_queue(self, queue: str) -> None:
        raise NotImplementedError


def _emit_unless_announced(emit_before: Callable[..., None], signal: str, *args: Any, **options: Any) -> None:
    if not (signal == "enqueue" and args and args[0].message_id == _announced.get()):
        emit_before(signal, *args, **options)
