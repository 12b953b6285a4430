"""A job's path through a worker: `receive`, `execute` and `complete`. Dramatiq calls them in turn, on one thread."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dramatiq import Consumer, MessageProxy
from dramatiq.middleware import SkipMessage

from ..adapters.broker import BrokerAdapter, BrokerConsumer
from ..adapters.worker import leave_quietly, plain_message
from ..core.outcome import Completed, Failed
from ..execution.actor_spec import ActorSpec
from ..execution.attempt import Call
from ..execution.delivery import Write
from ..execution.executor import Executor
from ..store.copies import is_copy
from ..store.format import Mark
from .completer import Completer
from .custody import Custody
from .deliveries import BrokerDelivery, CopyDelivery, FollowUps, RoomDelivery, ThisThread, WorkerDelivery
from .dispatcher import Dispatcher, WokenMessage


@dataclass(eq=False, repr=False)
class WorkerRuntime:
    _actors: Mapping[str, ActorSpec]
    _executor: Executor
    _completer: Completer
    _broker: BrokerAdapter
    _dispatcher: Dispatcher
    _write: Write
    _this_thread: ThisThread

    def receive(self, message: MessageProxy) -> None:
        """Step 1: turns a message into a delivery. After this, no code asks where the message came from."""
        delivery, here = self._delivery_of(message), self._this_thread
        here.delivery = here.unstarted = delivery if delivery.actor else None
        here.follow_ups = None

    def execute(self, actor: ActorSpec, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """Step 2: runs the layers in place of the actor's function, and tells Dramatiq the outcome.

        Dramatiq's hooks then store the result, and send the job's follow-ups: its retry, callbacks or next step.
        """
        here = self._this_thread
        delivery = here.unstarted
        if delivery is None or delivery.actor is not actor:
            # A call that does not come from the worker itself runs the function directly, without layers.
            return function(*args, **kwargs)
        here.unstarted, delivery.was_executed = None, True
        try:
            here.outcome = outcome = self._executor.execute(actor, delivery, Call(function, args, kwargs))
        finally:
            here.follow_ups = FollowUps()
        if isinstance(outcome, Completed):
            return outcome.result
        if isinstance(outcome, Failed):
            try:
                raise outcome.error
            finally:
                # The traceback refers to this frame. A reference cycle would keep the job's memory alive.
                del outcome
        leave_quietly(delivery.proxy, is_waiting=outcome.state == "waiting")
        raise SkipMessage(outcome.state)

    def complete(self, message: MessageProxy) -> None:
        """Step 3: has the completer act on the outcome, in place of Dramatiq's acknowledgement."""
        here = self._this_thread
        delivery, outcome, follow_ups = here.delivery, here.outcome, here.follow_ups or FollowUps()
        here.delivery = here.unstarted = here.outcome = here.follow_ups = None
        if delivery is not None:
            self._completer.complete(delivery, outcome, follow_ups)
        else:
            # A delayed message has moved to its queue, or the message was dropped before it was received.
            self._completer.acknowledge(self._delivery_of(message), None, follow_ups)

    def _delivery_of(self, message: MessageProxy) -> WorkerDelivery:
        actor = self._actors.get(plain_message(message).actor_name)
        if not isinstance(message, WokenMessage):
            return BrokerDelivery(message, actor, self._broker, self._dispatcher, self._write)
        # A job without layers never moves to the waiting room by itself, so its copy must count the workers it kills.
        if is_copy(message.claim) and actor and actor.has_layers and Mark.CANCELLED not in message.claim.marks:
            return CopyDelivery(message, actor, self._broker, self._write)
        return RoomDelivery(message, actor, self._broker, self._write)


class WorkerConsumer(Consumer):
    """Wraps a broker's consumer, so that every acknowledgement from the worker goes to `complete`."""

    _numbers = itertools.count()

    def __init__(
        self, consumer: BrokerConsumer, complete: Callable[[MessageProxy], None], custody: Custody | None = None
    ) -> None:
        self._custody = custody
        self._consumer = consumer
        self._complete = complete

    def __next__(self) -> Any:
        message: Any = self._consumer.receive()
        if message is not None:
            # Remember the consumer: RabbitMQ's tags restart on a new connection, where an old tag would acknowledge
            # another message.
            message.dq_consumer, message.dq_number = self._consumer, next(self._numbers)
            message.dq_custody = self._custody
            if self._custody:
                self._custody.receive(message, self._consumer)
        return message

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
        try:
            self._consumer.close()
        finally:
            if self._custody and not self._consumer.is_open:
                self._custody.drop_unstarted(self._consumer)
