"""The Dramatiq middleware: its hooks bind a message to its actor's layers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import dramatiq
import redis as redis_py
from dramatiq import Actor, Broker, Consumer, MessageProxy, Worker
from dramatiq.asyncio import get_event_loop_thread
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker
from dramatiq.errors import BrokerConnectionError

from ..errors import ConfigurationError
from ..job import Layers
from ..message_options import DUE
from ..settings import DEFAULT_NAMESPACE, OnStoreError, checked_namespace, checked_settings, from_environment
from ..store.caller import Client
from ..store.connection import Connection
from ..urls import redis_client
from . import internals, queues
from .app import NO_REDIS, App
from .consumer import RabbitmqRoomConsumer, RedisRoomConsumer, RedisUpkeep, RoomConsumer
from .plan import Plan, ThroughLayers, plans_in_process
from .sender import Sender
from .station import Station


class JobMiddleware(dramatiq.Middleware):
    """Runs the layers that actors list in `middleware=`.

    Args:
        redis: A URL or client for locks, counters and waiting jobs. Default: `DQ_REDIS_URL`, else the broker's Redis.
        namespace: Apps share limits within one. Default: `DQ_NAMESPACE`, else the Redis broker's, else `dramatiq`.
        default: Layers that go outside every actor's own.
        on_store_error: What becomes of a guarded job while Redis is unreachable.
        lease: How long a dead worker's locks and woken jobs stay its own.
        max_waiting: The most jobs that may wait on one key.
        max_message_bytes: The largest message that may wait.
        max_stuck: With this many timed-out jobs still running, a process starts no more under `Timeout`.
    """

    def __init__(
        self,
        redis: str | Client | None = None,
        *,
        namespace: str | None = None,
        default: Layers = (),
        on_store_error: OnStoreError = "wait",
        lease: float | timedelta = 10,
        max_waiting: int = 2_000_000,
        max_message_bytes: int = 16 * 2**20,
        max_stuck: int = 64,
    ) -> None:
        if isinstance(redis, str):
            redis = redis_client(redis, "The Redis URL")
        elif redis is None and (url := from_environment("DQ_REDIS_URL")):
            redis = redis_client(url, "DQ_REDIS_URL")
        elif not isinstance(redis, redis_py.Redis | redis_py.RedisCluster | None):
            kind = f"{type(redis).__module__}.{type(redis).__name__}"
            raise ConfigurationError(f"JobMiddleware takes a Redis URL or a redis-py client (not async), not a {kind}.")
        namespace = from_environment("DQ_NAMESPACE") if namespace is None else namespace
        self._client = redis
        self._namespace = None if namespace is None else checked_namespace(namespace)
        self._default = default
        self._settings = checked_settings(on_store_error, lease, max_waiting, max_message_bytes, max_stuck)
        self._app: App | None = None
        self._sender: Sender
        self._station: Station | None = None
        self._declaring: dict[str, Plan] = {}
        internals.make_event_loop_a_daemon()

    @property
    def actor_options(self) -> set[str]:
        return {"middleware"}

    def _attach(self, broker: Broker) -> App:
        """Middleware first meets its broker in a hook."""
        if self._app is not None:
            if self._app.broker is not broker:
                raise ConfigurationError("One JobMiddleware serves one broker; give this broker its own.")
            return self._app
        internals.check_supported(broker)
        if sum(isinstance(middleware, JobMiddleware) for middleware in broker.middleware) > 1:
            raise ConfigurationError("The broker has JobMiddleware twice; setup() adds it already.")
        client, namespace = self._client, self._namespace
        if isinstance(broker, RedisBroker):
            client, namespace = client or broker.client, namespace or checked_namespace(broker.namespace)
            internals.guard_scripts(broker)
        if client is None and not isinstance(broker, StubBroker):
            raise ConfigurationError(NO_REDIS)
        connection = None if client is None else Connection(client, namespace or DEFAULT_NAMESPACE)
        self._app = app = App(broker, connection, self._settings)
        self._sender = Sender(app, broker.enqueue)
        internals.wrap_method(broker, "enqueue", self._sender.enqueue)
        internals.wrap_method(broker, "join", partial(queues.join, app, broker.join))
        internals.wrap_method(broker, "flush", partial(queues.flush, app, broker.flush))
        return app

    def before_declare_actor(self, broker: Broker, actor: Actor[..., Any]) -> None:
        # Only an error from this hook reaches the import that declares the actor.
        self._attach(broker)
        with _never_ignored(f"Actor {actor.actor_name!r} cannot be given its layers"):
            self._declaring[actor.actor_name] = self._plan(actor)

    def after_declare_actor(self, broker: Broker, actor: Actor[..., Any]) -> None:
        app = self._attach(broker)
        plan = self._declaring.pop(actor.actor_name, None) or self._plan(actor)
        app.plans[plan.name] = plans_in_process[plan.name] = plan
        if self._station is not None:
            self._station.waker.serves_more()

    def _plan(self, actor: Actor[..., Any]) -> Plan:
        plan = Plan(actor, self._default)
        actor.fn = plan.innermost
        return plan

    def before_worker_boot(self, broker: Broker, worker: Worker) -> None:
        try:
            with _never_ignored("JobMiddleware could not start"):
                self._boot(broker, worker)
        except ConfigurationError:
            # AsyncIO's thread would keep the process alive, with no worker in it.
            if loop_thread := get_event_loop_thread():
                loop_thread.stop()
            raise

    def _boot(self, broker: Broker, worker: Worker) -> None:
        app = self._attach(broker)
        internals.check_dramatiq(broker, worker)
        if isinstance(broker, RedisBroker) and broker.client.get_encoder().decode_responses:
            raise ConfigurationError(
                "Dramatiq cannot read messages with decode_responses=True; give the broker a client without it."
            )
        if app.connection is None and any(plan.fixed.guards for plan in app.plans.values()):
            raise ConfigurationError(NO_REDIS)
        # A server that forks after importing the app has a new process id by now.
        app.connect(app.connection)
        self._station = station = Station(app, self._sender, internals.WorkerPort(worker))
        upkeep = RedisUpkeep(app, broker) if isinstance(broker, RedisBroker) else None
        internals.wrap_method(broker, "consume", partial(_consume, station, upkeep))
        internals.show_waiting_in_django_admin(broker)
        station.start()

    def after_worker_boot(self, broker: Broker, worker: Worker) -> None:
        if (station := self._station) is not None:
            internals.exit_without_unfinished_jobs(
                lambda: bool(station.companions.left_behind) or internals.WorkerPort(worker).has_live_threads(),
                station.children.close,
            )

    def before_worker_shutdown(self, broker: Broker, worker: Worker) -> None:
        if self._station is not None:
            self._station.waker.close()

    def after_worker_shutdown(self, broker: Broker, worker: Worker) -> None:
        if self._station is not None:
            self._station.stop()

    def before_process_message(self, broker: Broker, message: MessageProxy) -> None:
        if self._station is None:
            return
        app = self._station.app
        # Only now, since other middleware may wrap the function at any time before.
        if (plan := app.plans.get(message.actor_name)) and not isinstance(plan.actor.fn, ThroughLayers):
            plan.actor.fn = ThroughLayers(plan.actor.fn, partial(_run, app, plan))
        self._station.begin(message)

    def before_delay_message(self, broker: Broker, message: MessageProxy) -> None:
        message.options[DUE] = message.options["eta"]

    def after_skip_message(self, broker: Broker, message: MessageProxy) -> None:
        attempt = self._attach(broker).here.attempt
        if attempt is not None and attempt.is_skipped and not attempt.is_waiting:
            internals.settle_skipped(broker, message)


def job_middleware_of(broker: Broker) -> JobMiddleware:
    for middleware in broker.middleware:
        if isinstance(middleware, JobMiddleware):
            return middleware
    raise ConfigurationError("The broker has no JobMiddleware: call dq_middleware.setup(), or add it.")


def app_of(broker: Broker) -> App:
    return job_middleware_of(broker)._attach(broker)


@contextmanager
def _never_ignored(what: str) -> Iterator[None]:
    """Dramatiq would log any other kind of error from a hook, and then run jobs without their layers."""
    try:
        yield
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(f"{what}: {error!r}") from error


def _run(app: App, plan: Plan, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    attempt = app.here.attempt
    # Any call but the worker's own is a direct one.
    if attempt is None or attempt.plan is not plan or attempt.has_begun:
        return function(*args, **kwargs)
    return attempt.run(function, args, kwargs)


def _consume(
    station: Station, upkeep: RedisUpkeep | None, queue_name: str, prefetch: int = 1, timeout: int = 5000
) -> Consumer:
    broker = station.app.broker
    internals.quieten_reconnects(queue_name, lambda: station.app.broker_outage.is_on)
    # RabbitMQ can come back without a queue. Dramatiq would never miss the dead-letter one, and rejects would vanish.
    internals.declare_again(broker, queue_name)
    try:
        inner = type(broker).consume(broker, queue_name, prefetch, timeout)
    except BrokerConnectionError as error:
        station.app.broker_failed(error)
        raise
    station.waker.serves_more()
    if upkeep is not None:
        return RedisRoomConsumer(station, inner, upkeep, queue_name)
    return (RabbitmqRoomConsumer if internals.is_rabbitmq(broker) else RoomConsumer)(station, inner)
