"""Scheduling layers take over a send only underneath the `enqueue` of a broker's subclass."""

import uuid
from contextlib import closing

import dramatiq
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker

from dq_middleware import Control, FairShare, InOrder, JobMiddleware, JobSet, WaitingLimitError

from ..support.polling import wait_until
from ..support.servers import free_port
from .test_own_broker import working


class ThirdPartyBroker(dramatiq.Broker):
    get_declared_queues = set

    def declare_queue(self, queue_name):
        pass

    def enqueue(self, message, *, delay=None):
        self.emit_before("enqueue", message, delay)
        self.emit_after("enqueue", message, delay)
        return message


class Hooks(dramatiq.Middleware):
    def __init__(self):
        self.calls = []

    def before_enqueue(self, broker, message, delay):
        self.calls.append("before")

    def after_enqueue(self, broker, message, delay):
        self.calls.append("after")


@pytest.fixture(params=[StubBroker, RedisBroker, RabbitmqBroker, ThirdPartyBroker])
def base(request):
    return request.param


@pytest.fixture
def build(redis_server):
    """Returns an actor on a broker of that class, the hooks' calls, and a function that lists the waiting jobs."""

    def build(kind, redis_url=redis_server.url, layer=None, url=None, **options):
        namespace, hooks = uuid.uuid4().hex, Hooks()
        if issubclass(kind, RabbitmqBroker):
            # Without a URL, nothing is to reach RabbitMQ.
            broker = kind(url=url or f"amqp://127.0.0.1:{free_port()}")
        else:
            broker = kind(url=redis_server.url) if issubclass(kind, RedisBroker) else kind()
        broker.add_middleware(hooks)
        broker.add_middleware(JobMiddleware(redis_url, namespace=namespace, **options))
        layers = [layer or FairShare("{org}")]
        actor = dramatiq.actor(
            lambda org: None, actor_name="job", queue_name=f"q{namespace}", broker=broker, middleware=layers
        )
        control = Control(redis_server.url, namespace=namespace)

        def waiting():
            return sorted((job.tenant, job.state) for job in control.waiting_list(actor="job").jobs)

        return actor, hooks.calls, waiting

    return build


def test_a_subclass_may_divert_change_repeat_or_postpone_a_send(base, build):
    seen, on_commit = [], []

    class Routing(base):
        def enqueue(self, message, *, delay=None):
            seen.append(org := message.args[0])
            if org == "diverted":
                return message
            if org == "postponed":
                on_commit.append(lambda: super(Routing, self).enqueue(message))
                return message
            if org == "repeated":
                super().enqueue(message.copy(message_id="another", args=("mirror",)))
            if org == "renamed":
                return base.enqueue(self, message.copy(args=("new-name",)), delay=60_000)
            return super().enqueue(message, delay=delay)

    actor, hooks, waiting = build(Routing)
    orgs = ["diverted", "plain", "postponed", "renamed", "repeated"]
    sent = [actor.send(org).args[0] for org in orgs]
    on_commit[0]()

    assert (seen, sent[3]) == (orgs, "new-name")
    assert waiting() == [
        ("mirror", "due"), ("new-name", "delayed"), ("plain", "due"), ("postponed", "due"), ("repeated", "due"),
    ]  # fmt: skip
    assert hooks == ["before", "after"] * 5


def test_a_subclass_sees_the_members_of_a_job_set_and_its_own_messages_are_none(base, build):
    seen = []

    class Auditing(base):
        def enqueue(self, message, *, delay=None):
            seen.append(message.args[0])
            super().enqueue(actor.message("audit"))
            return super().enqueue(message, delay=delay)

    actor, _, waiting = build(Auditing)
    with JobSet("import", broker=actor.broker) as jobs:
        jobs.send(actor.message("member"))

    assert (seen, jobs.progress().total, waiting()) == (["member"], 1, [("audit", "due"), ("member", "due")])


def test_a_refusal_reaches_the_sender_through_the_subclass(base, build):
    class Passing(base):
        def enqueue(self, message, *, delay=None):
            return super().enqueue(message, delay=delay)

    actor, _, waiting = build(Passing, layer=InOrder("{org}"), max_message_bytes=1000)
    with pytest.raises(WaitingLimitError):
        actor.send("x" * 1000)
    assert waiting() == []


@pytest.mark.parametrize("has_subclass", [False, True])
def test_hooks_fire_once_when_a_send_falls_back_to_the_broker(request, base, build, has_subclass):
    seen = []

    class Passing(base):
        def enqueue(self, message, *, delay=None):
            seen.append(message.args[0])
            return super().enqueue(message, delay=delay)

    url = request.getfixturevalue("rabbit_server").url if base is RabbitmqBroker else None
    actor, hooks, _ = build(Passing if has_subclass else base, f"redis://127.0.0.1:{free_port()}", url=url)
    with closing(actor.broker):
        # The first send meets the outage, and the second does not try Redis.
        actor.send("first"), actor.send("second")

    assert hooks == ["before", "after"] * 2
    assert seen == ["first", "second"] * has_subclass


def test_a_subclass_sees_the_retry_of_a_job_that_keeps_its_order(redis_server):
    seen, ran = [], []

    class Watching(StubBroker):
        def enqueue(self, message, *, delay=None):
            seen.append(message.args[0])
            return super().enqueue(message, delay=delay)

    broker = Watching()
    broker.add_middleware(JobMiddleware(redis_server.url, namespace=uuid.uuid4().hex))

    @dramatiq.actor(broker=broker, middleware=[InOrder("k")], min_backoff=50, max_backoff=50)
    def job(n):
        ran.append(n)
        1 / (len(ran) - 1)

    job.send(1), job.send(2)
    with working(broker):
        wait_until(lambda: len(ran) == 3)

    assert (seen, ran) == ([1, 2, 1], [1, 1, 2])
