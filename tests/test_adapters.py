"""What the adapters take for granted of Dramatiq. A failure here means that a release has moved it."""

import inspect
import logging
import sys
import threading
import time
import uuid

import dramatiq
import pytest
from dramatiq import Message, MessageProxy
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker
from dramatiq.errors import BrokerConnectionError
from dramatiq.middleware import CurrentMessage, GroupCallbacks, SkipMessage, TimeLimit
from dramatiq.rate_limits.backends import StubBackend as StubRateLimits
from dramatiq.results import ResultMissing, Results
from dramatiq.results.backends import StubBackend

from dq_middleware.adapters.brokers import adapter_for
from dq_middleware.adapters.other_middleware import ThreadHooks, extend_time_limit, settle_skipped
from dq_middleware.adapters.redis import REDIS_ID
from dq_middleware.adapters.redis_consumer import return_strays
from dq_middleware.adapters.redis_scripts import filter_dispatch
from dq_middleware.adapters.worker import (
    WorkerAdapter,
    import_app,
    leave_quietly,
    own_function,
    plain_message,
    process_here,
    quieten_reconnects,
    worker_imports,
)
from tests.support.polling import wait_until


def message(*args, **options):
    return Message("default", "job", args, {}, options)


def declare(broker, function=lambda *_: None, **options):
    return dramatiq.actor(function, actor_name="job", broker=broker, **options)


def adapter_of(broker):
    return adapter_for(broker, outage=None)


class Settled(dramatiq.Consumer):
    def __init__(self):
        self.calls = []

    def ack(self, message):
        self.calls.append("ack")

    def nack(self, message):
        self.calls.append("nack")


def process(broker, message):
    process_here(broker, consumer := Settled(), message)
    return consumer.calls


def test_the_function_of_an_actor_can_be_taken_out_and_replaced():
    async def coroutine():
        pass

    broker, calls = StubBroker([]), []
    actor = declare(broker, coroutine)
    assert actor.fn is not coroutine
    assert own_function(actor) is coroutine

    actor.fn = calls.append
    assert process(broker, MessageProxy(message("replaced"))) == ["ack"]
    assert calls == ["replaced"]


def test_retries_are_sent_through_the_brokers_enqueue_before_the_acknowledgement():
    broker, consumer = StubBroker(), Settled()
    declare(broker, lambda: 1 / 0)
    adapter_of(broker).wrap("enqueue", lambda message, delay: consumer.calls.append(message.options["retries"]))
    process_here(broker, consumer, MessageProxy(message()))
    assert consumer.calls == [1, "ack"]


@pytest.mark.parametrize("is_waiting", [True, False])
def test_a_skip_is_silent_and_stores_no_result_for_a_job_that_waits(caplog, is_waiting):
    broker = StubBroker([Results(backend=(backend := StubBackend()), store_results=True)])
    proxy = MessageProxy(sent := message())
    assert plain_message(proxy) is sent

    def leave():
        leave_quietly(proxy, is_waiting=is_waiting)
        raise SkipMessage

    declare(broker, leave)
    assert process(broker, proxy) == ["ack"]
    assert [record for record in caplog.records if record.levelno > logging.DEBUG] == []
    if is_waiting:
        with pytest.raises(ResultMissing):
            backend.get_result(sent)
    else:
        assert backend.get_result(sent) is None


def test_a_skipped_job_finishes_its_pipeline_and_its_group():
    broker = StubBroker([Results(backend=(backend := StubBackend()), store_results=True)])
    broker.add_middleware(GroupCallbacks(StubRateLimits()))
    declare(broker)
    later = message()
    group = dramatiq.group([dramatiq.pipeline([message(), later], broker=broker)], broker=broker)
    group.add_completion_callback(message("callback"))
    group.run()
    settle_skipped(broker, MessageProxy(Message.decode(broker.queues["default"].get_nowait())))

    assert backend.get_result(later) is None
    assert Message.decode(broker.queues["default"].get_nowait()).args == ("callback",)


@pytest.fixture
def worker():
    worker = dramatiq.Worker(StubBroker([]), worker_threads=1, worker_timeout=10)
    yield worker
    worker.stop()


def test_a_message_can_be_handed_to_a_worker_ahead_of_the_brokers_and_taken_back(worker):
    broker, port, gate, ran = worker.broker, WorkerAdapter(worker), threading.Event(), []

    def job(name):
        ran.append(name)
        gate.wait(60)

    actor = declare(broker, job)
    worker.start()
    for name in ("running", "queued"):
        actor.send(name)
    actor.send_with_options(args=["delayed"], delay=600_000)
    wait_until(lambda: port.load() == (1, 1) and port.delayed_counts() == {"default": 1})
    assert (port.threads, port.queues()) == (1, ["default"])

    handed, taken_back = MessageProxy(message("handed")), MessageProxy(message("taken back"))
    adapter_of(broker).count_waiting("default", 1)
    for each in (taken_back, handed):
        port.hand(each)
    assert [port.take_back(taken_back) for _ in range(2)] == [True, False]
    gate.set()
    wait_until(lambda: port.load() == (0, 0))
    assert ran == ["running", "handed", "queued"]
    worker.pause()
    assert port.load() == (1, 0)


def test_the_stub_brokers_join_counts_a_job_in_the_room_and_raises_its_error(worker):
    broker, adapter, proxy = worker.broker, adapter_of(worker.broker), MessageProxy(message())
    declare(broker)
    adapter.count_waiting("default", 1)
    with pytest.raises(dramatiq.QueueJoinTimeout):
        broker.join("default", timeout=10)
    proxy.fail()
    proxy.stuff_exception(KeyError())
    adapter.woken_job_ended(proxy)
    with pytest.raises(KeyError):
        broker.join("default", timeout=60_000)


def test_a_worker_reconnects_through_the_brokers_consume_and_can_do_so_quietly(worker, caplog, monkeypatch):
    def consume(queue_name, prefetch, timeout):
        tries.append(queue_name)
        raise BrokerConnectionError("down")

    tries = []
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(dramatiq.worker, "CONSUMER_RESTART_DELAY_SECS", 0.01)
    worker.broker.declare_queue(queue := uuid.uuid4().hex)
    adapter_of(worker.broker).wrap("consume", consume)
    quieten_reconnects(queue, lambda: True)
    worker.start()
    wait_until(lambda: tries.count(queue) > 1 and tries.count(f"{queue}.DQ") > 1)

    assert {record.name for record in caplog.records} == {f"dramatiq.worker.ConsumerThread({queue}.DQ)"}


def test_the_default_time_limit_can_be_moved():
    broker = StubBroker([limit := TimeLimit()])
    declare(broker)
    limit.before_process_message(broker, message())
    extend_time_limit(broker, message(), 3600)
    assert limit.manager.deadlines[threading.get_ident()] > time.monotonic() + 3600


def test_a_child_can_set_the_current_message():
    broker = StubBroker([current := CurrentMessage()])
    with ThreadHooks(broker).in_child(sent := message()):
        assert CurrentMessage.get_current_message().message_id == sent.message_id
    current.after_process_message(broker, sent)


@pytest.mark.parametrize(
    ("program", "imports"),
    [
        ("/bin/dramatiq", ["app:broker", "more"]),
        ("dramatiq-gevent", ["app:broker", "more"]),
        ("/lib/dramatiq/__main__.py", ["app:broker", "more"]),
        ("/srv/dramatiq-app/bin/pytest", []),
    ],
)
def test_the_command_line_names_the_app(monkeypatch, program, imports):
    monkeypatch.setattr(sys, "argv", [program, "-p", "1", "app:broker", "more", "-Q", "mail"])
    assert worker_imports() == imports


def test_an_app_is_imported_as_the_command_does(broker):
    assert import_app("json", ["csv"]) is broker


@pytest.fixture
def redis_broker(redis_server):
    return RedisBroker(url=redis_server.url, namespace=uuid.uuid4().hex, middleware=[])


def test_the_redis_brokers_calls_take_a_time_and_a_flag_for_maintenance(redis_broker):
    broker, calls = redis_broker, []
    sent = broker.enqueue(message())
    assert set(sent.options) - set(Message.decode(adapter_of(broker).encode_for_storage(sent)).options) == {REDIS_ID}
    assert next(broker.consume("default")).message_id == sent.message_id

    other = RedisBroker(client=broker.client, namespace=broker.namespace, middleware=[])
    when_dead = time.time_ns() // 10**6 + 2 * broker.heartbeat_timeout
    for maintains in (False, True):
        filter_dispatch(other, lambda *call, flag=maintains: calls.append(call) or (when_dead, flag))
        assert (next(other.consume("default", timeout=1)) is not None) is maintains
    assert calls == [("fetch", "default")] * 2

    when_dead += 1
    other.do_requeue("default")
    assert other.client.zscore(f"{other.namespace}:__heartbeats__", other.broker_id) == when_dead


def test_what_redis_gave_a_worker_can_be_returned(redis_broker):
    broker = redis_broker
    sent = [broker.enqueue(message(index)) for index in range(2)]
    consumer = broker.consume("default", prefetch=2)
    in_hand = next(consumer)
    assert consumer.message_cache

    return_strays(broker, "default", [in_hand.options[REDIS_ID]])
    again = broker.consume("default", prefetch=2)
    assert next(again).message_id == sent[1].message_id
    assert not again.message_cache


def test_a_stray_that_could_never_be_acknowledged_is_rejected(redis_broker):
    broker = redis_broker
    for redis_id, body in {"no id": message().encode(), "no message": b"?"}.items():
        broker.do_enqueue("default", redis_id, body)
    broker.do_fetch("default", 2)
    return_strays(broker, "default", [])
    assert broker.client.zcard(f"{broker.namespace}:default.XQ") == 2


def test_a_dead_letter_from_the_room_lies_where_the_broker_puts_a_rejected_one(redis_broker):
    def dead_letters():
        keys = f"{broker.namespace}:default.XQ"
        entries = broker.client.zrange(keys, 0, -1, withscores=True)
        assert all(score == pytest.approx(time.time() * 1000, abs=600_000) for _, score in entries)
        return sorted(Message.decode(broker.client.hget(f"{keys}.msgs", name)).args for name, _ in entries)

    broker = redis_broker
    broker.enqueue(message("rejected"))
    consumer = broker.consume("default")
    consumer.nack(next(consumer))
    adapter_of(broker).dead_letter("default", message("from the room").encode())
    assert dead_letters() == [("from the room",), ("rejected",)]


def test_the_rabbitmq_broker_has_what_dead_lettering_and_describing_use():
    """tests/deployments dead-letters a message on a real server."""
    broker = RabbitmqBroker(url="amqp://127.0.0.1:1", confirm_delivery=True)
    broker.declare_queue("default")

    assert adapter_of(broker).describe() == "RabbitMQ at 127.0.0.1:1"
    assert (broker.queues_pending, broker.confirm_delivery) == ({"default"}, True)
    assert "ensure" in inspect.signature(broker.declare_queue).parameters
    assert isinstance(RabbitmqBroker.channel, property)
    assert RabbitmqBroker.connection.fdel is not None
