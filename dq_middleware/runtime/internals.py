"""Every use of what Dramatiq does not document. tests/test_internals.py fails if a release moves any of it."""

import heapq
import itertools
import logging
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from queue import PriorityQueue
from typing import Any, cast

from dramatiq import Actor, Broker, Consumer, Message, MessageProxy, Worker
from dramatiq.asyncio import async_to_sync
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker
from dramatiq.common import q_name, xq_name
from dramatiq.errors import DecodeError
from dramatiq.middleware import GroupCallbacks, TimeLimit
from dramatiq.results import Results
from dramatiq.worker import ConsumerThread, WorkerThread, _WorkQueueItem
from redis.exceptions import NoScriptError

from ..errors import ConfigurationError

REDIS_ID = "redis_message_id"
_ASYNC_WRAPPER = async_to_sync(cast(Any, lambda: None)).__code__


def own_function(actor: Actor[..., Any]) -> Callable[..., Any]:
    """The actor's function as it was written: a coroutine function is taken out of Dramatiq's wrapper."""
    function: Any = actor.fn
    return function.__wrapped__ if getattr(function, "__code__", None) is _ASYNC_WRAPPER else actor.fn


def plain_message(proxy: MessageProxy) -> Message[Any]:
    return proxy._message


def portable(message: Message[Any]) -> Message[Any]:
    """The message without what only its stay on the broker needed."""
    copy = message.copy()
    copy.options.pop(REDIS_ID, None)
    return copy


def wrap_method(broker: Broker, name: str, wrapper: Callable[..., Any]) -> None:
    """Hooks can neither change what `enqueue` sends nor see what a consumer is told."""
    setattr(broker, name, wrapper)


def is_rabbitmq(broker: Broker) -> bool:
    module = sys.modules.get("dramatiq.brokers.rabbitmq")
    return module is not None and isinstance(broker, module.RabbitmqBroker)


def check_supported(broker: Broker) -> None:
    if not (isinstance(broker, RedisBroker | StubBroker) or is_rabbitmq(broker)):
        raise ConfigurationError(
            f"JobMiddleware works with Dramatiq's Redis, RabbitMQ and stub brokers, not {type(broker).__name__}."
        )


def describe_rabbitmq(broker: Any) -> str:
    servers = broker.parameters if isinstance(broker.parameters, list) else [broker.parameters]
    return "RabbitMQ at " + ", ".join(f"{server.host}:{server.port}" for server in servers)


def worker_imports() -> list[str]:
    """The broker and modules on the command line, if this process belongs to the `dramatiq` command."""
    from dramatiq.cli import make_argument_parser

    if not re.search(r"(^|/)dramatiq(-gevent|/__main__\.py)?$", sys.argv[0]):
        return []
    arguments = make_argument_parser().parse_args()
    return [arguments.broker, *arguments.modules]


def import_app(broker: str, modules: Collection[str]) -> Broker:
    """Imports an app as the `dramatiq` command does."""
    from dramatiq.cli import import_broker, import_object

    found: Broker = import_broker(broker)[1]
    for module in modules:
        import_object(module)
    return found


class WorkerPort:
    """A worker's threads and its queue of messages that are about to run."""

    def __init__(self, worker: Worker) -> None:
        self.threads = worker.worker_threads
        self._worker = worker
        self._queue = worker.work_queue
        self._order = itertools.count()

    def queues(self) -> list[str]:
        """The queues whose messages can be settled here."""
        threads = list(self._worker.consumers.items())
        return [name for name, thread in threads if thread.consumer is not None and name == q_name(name)]

    def load(self) -> tuple[int, int]:
        """How many messages are running, and how many are queued."""
        queued = len(self._queue.queue)
        workers = self._worker.workers
        if not workers or workers[0].paused:
            return self.threads, queued
        return self._queue.unfinished_tasks - queued, queued

    def delayed_counts(self) -> dict[str, int]:
        """By queue, how many delayed messages this process holds in memory."""
        threads = list(self._worker.consumers.items())
        return {q_name(name): thread.delay_queue.qsize() for name, thread in threads if name != q_name(name)}

    def hand(self, message: MessageProxy) -> None:
        """Queues a message ahead of all that came from the broker."""
        self._queue.put(_WorkQueueItem(-sys.maxsize, message, next(self._order)))

    def take_back(self, message: MessageProxy) -> bool:
        """Undoes `hand`, unless a thread has the message already."""
        with self._queue.mutex:
            others = [item for item in self._queue.queue if item.message is not message]
            if len(others) == len(self._queue.queue):
                return False
            heapq.heapify(others)
            self._queue.queue[:] = others
        self._queue.task_done()
        return True

    def bury(self, queue: str, encoded: bytes) -> None:
        _bury(self._worker.broker, queue, encoded)

    def went_to_room(self, message: MessageProxy) -> None:
        """Makes `StubBroker.join` wait for the job."""
        if isinstance(broker := self._worker.broker, StubBroker):
            with broker.queues[message.queue_name].mutex:
                broker.queues[message.queue_name].unfinished_tasks += 1

    def left_room(self, message: MessageProxy) -> None:
        if not isinstance(broker := self._worker.broker, StubBroker):
            return
        if message.failed:
            dead = MessageProxy(plain_message(message))
            dead.stuff_exception(message._exception or Exception("unknown"))
            broker.dead_letters_by_queue[message.queue_name].append(dead)
        if broker.queues[message.queue_name].unfinished_tasks:
            broker.queues[message.queue_name].task_done()


def process_here(broker: Broker, consumer: Consumer, message: MessageProxy) -> None:
    """Does on the calling thread what a worker's thread does with one message."""
    queue: PriorityQueue[_WorkQueueItem] = PriorityQueue()
    queue.put(_WorkQueueItem(0, message))
    name = message.queue_name
    settler = ConsumerThread(broker=broker, queue_name=name, prefetch=1, work_queue=queue, worker_timeout=0)
    settler.consumer = consumer
    WorkerThread(broker=broker, consumers={name: settler}, work_queue=queue, worker_timeout=0).process_message(message)


def _bury(broker: Any, queue: str, encoded: bytes) -> None:
    """Puts a message that the broker no longer has where a rejected one goes."""
    try:
        message: Message[Any] | None = Message.decode(encoded)
    except DecodeError:
        message = None
    if isinstance(broker, RedisBroker):
        redis_id, key = str(uuid.uuid4()), f"{broker.namespace}:{xq_name(queue)}"
        encoded = message.copy(options={REDIS_ID: redis_id}).encode() if message else encoded
        broker.client.hset(f"{key}.msgs", redis_id, encoded)
        broker.client.zadd(key, {redis_id: time.time_ns() // 10**6})
    elif is_rabbitmq(broker):
        _publish(broker, xq_name(queue), encoded)


def _publish(broker: Any, queue: str, body: bytes) -> None:
    import pika

    try:
        broker.declare_queue(queue, ensure=True)
        broker.channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2), broker.confirm_delivery)
    except pika.exceptions.AMQPError:
        del broker.connection
        declare_again(broker, queue)
        raise


def declare_again(broker: Any, queue: str) -> None:
    """Has the next use of a queue declare it on RabbitMQ, with its delay and dead-letter queues."""
    if is_rabbitmq(broker):
        broker.queues_pending.add(q_name(queue))


def survive_script_flushes(broker: RedisBroker) -> None:
    """redis-py loads a missing script and then calls it by its hash, which fails if it is flushed in between."""

    def run(script: Any, keys: Collection[Any] = (), args: Collection[Any] = ()) -> Any:
        try:
            return script(keys=keys, args=args)
        except NoScriptError:
            return script.registered_client.eval(script.script, len(keys), *keys, *args)

    cast(Any, broker).scripts = {name: partial(run, script) for name, script in broker.scripts.items()}


def filter_dispatch(broker: RedisBroker, adjust: Callable[[str, str], tuple[int, bool]]) -> None:
    """Lets `adjust(command, queue)` give each broker call its time in milliseconds, and ask for maintenance."""
    # Processes that were forked after the import would otherwise pass for one worker.
    broker.broker_id = str(uuid.uuid4())
    dispatch = getattr(broker.scripts["dispatch"], "stock", broker.scripts["dispatch"])

    def adjusted(*, args: list[Any], keys: list[str]) -> Any:
        args[1], maintains = adjust(args[0], args[2])
        args[6] = int(maintains)
        return dispatch(args=args, keys=keys)

    cast(Any, adjusted).stock = dispatch
    cast(Any, broker.scripts)["dispatch"] = adjusted


def send_heartbeat(broker: RedisBroker, queue: str) -> None:
    broker.do_requeue(queue)


def has_unread_messages(consumer: Consumer) -> bool:
    return bool(cast(Any, consumer).message_cache)


def return_strays(broker: RedisBroker, queue: str, in_hand: Collection[str]) -> None:
    """Requeues what Redis has given this worker and it does not have, as after a lost reply."""
    client: Any = broker.client
    fetched = client.smembers(f"{broker.namespace}:__acks__.{broker.broker_id}.{queue}")
    for redis_id in {member.decode() for member in fetched}.difference(in_hand):
        try:
            message = Message.decode(client.hget(f"{broker.namespace}:{queue}.msgs", redis_id))
            # One that does not carry its own id could never be acknowledged.
            is_sound = message.options.get(REDIS_ID) == redis_id
        except DecodeError:
            is_sound = False
        (broker.do_requeue if is_sound else broker.do_nack)(queue, redis_id)


def extend_time_limit(broker: Broker, message: Message[Any], seconds: float) -> None:
    """Moves Dramatiq's default time limit past a `Timeout`. One that the actor or message sets stands."""
    milliseconds = (seconds + 60) * 1000
    for middleware in broker.middleware:
        if isinstance(middleware, TimeLimit) and middleware.time_limit < milliseconds:
            if message.options.get("time_limit") or "time_limit" in broker.actors[message.actor_name].options:
                return
            middleware.manager.remove_timeout(threading.get_ident())
            middleware.manager.add_timeout(threading.get_ident(), milliseconds)


def leave_quietly(message: MessageProxy, *, is_waiting: bool) -> None:
    """Keeps `SkipMessage` from logging a warning and, for a job that waits, from storing a result."""
    cast(Any, message).dq_is_waiting = is_waiting
    if is_waiting:
        message._message = message.copy(options={"store_results": False})


def _is_not_our_skip(record: logging.LogRecord) -> bool:
    return not (record.msg == "Message %s was skipped." and hasattr(cast(Any, record.args)[0], "dq_is_waiting"))


logging.getLogger("dramatiq.worker.WorkerThread").addFilter(_is_not_our_skip)


def quieten_reconnects(queue: str, is_reported: Callable[[], bool]) -> None:
    """Drops the lines that a consumer logs at each try to reconnect, during an outage that is on record."""
    logger = logging.getLogger(f"dramatiq.worker.ConsumerThread({queue})")
    repeats = ("Consumer encountered a connection error", "Restarting consumer")
    others = [each for each in logger.filters if getattr(each, "__module__", None) != __name__]
    logger.filters = [*others, lambda record: not (str(record.msg).startswith(repeats) and is_reported())]


def settle_skipped(broker: Broker, message: MessageProxy) -> None:
    """Finishes a skipped job for its group, and the rest of its pipeline for those who await results."""
    step, is_later_step = message, False
    while True:
        for middleware in broker.middleware:
            if isinstance(middleware, GroupCallbacks):
                middleware.after_process_message(broker, step)
            elif isinstance(middleware, Results) and is_later_step:
                middleware.after_skip_message(broker, step)
        if not step.options.get("pipe_target"):
            return
        step, is_later_step = MessageProxy(Message(**step.options["pipe_target"])), True


def _named(broker: Broker, module: str, name: str) -> Iterator[Any]:
    wanted = getattr(sys.modules.get(module), name, ())
    return (middleware for middleware in broker.middleware if isinstance(middleware, wanted))


def show_waiting_in_django_admin(broker: Broker) -> None:
    """django-dramatiq would record a waiting job as skipped."""
    for admin in _named(broker, "django_dramatiq.middleware", "AdminMiddleware"):
        admin.before_process_message = partial(_record_start, admin)
        admin.after_skip_message = partial(_record_skip, admin)


def _record_start(admin: Any, broker: Broker, message: Any) -> None:
    from django.utils.timezone import now

    type(admin).before_process_message(admin, broker, message)
    message.dq_recorded_at = now()


def _record_skip(admin: Any, broker: Broker, message: Any) -> None:
    from django_dramatiq.models import DATABASE_LABEL, Task

    if getattr(message, "dq_is_waiting", False):
        # Another worker may have woken the job already.
        task = Task.tasks.using(DATABASE_LABEL).filter(id=message.message_id, updated_at__lte=message.dq_recorded_at)
        task.update(status=Task.STATUS_DELAYED)
    else:
        type(admin).after_skip_message(admin, broker, message)


class ThreadCare:
    """Does for another thread or process what other middleware does for the worker's own threads."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._databases = list(_named(broker, "django_dramatiq.middleware", "DbConnectionsMiddleware"))

    def between_jobs(self) -> None:
        for middleware in self._databases:
            middleware.after_process_message(self._broker, None)

    def at_exit(self) -> None:
        for middleware in self._databases:
            middleware.before_worker_thread_shutdown(self._broker, None)
        if is_rabbitmq(self._broker):
            del cast(Any, self._broker).connection

    @contextmanager
    def in_child(self, message: Message[Any]) -> Iterator[None]:
        for middleware in _named(self._broker, "dramatiq.middleware", "CurrentMessage"):
            middleware.before_process_message(self._broker, MessageProxy(message))
        self.between_jobs()
        try:
            yield
        finally:
            self.between_jobs()
