import asyncio
import functools
import logging

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

from dq_middleware import JobMiddleware, RateLimited, Skip, Timeout, UniqueJob, current_job
from dq_middleware.testing import Harness

from .timelines import actor_with, failing_if, play, through


class Tracing:
    def __init__(self, name, trace):
        self.name, self.trace = name, trace

    def handle(self, job, next):
        self.trace.append(f">{self.name}")
        try:
            return next(job)
        finally:
            self.trace.append(f"<{self.name}")


@pytest.mark.parametrize("fails", [False, True])
def test_layers_run_inwards_in_the_order_written_and_back_out(dq, fails):
    trace = []
    layers = [Tracing("A", trace), UniqueJob(), Tracing("B", trace).handle, Timeout(60), Tracing("C", trace)]
    message = actor_with(layers, lambda: trace.append("job") or failing_if(fails)).send()
    dq.drain()

    assert trace == [">A", ">B", ">C", "job", "<C", "<B", "<A"]
    assert dq[message].state == ("failed" if fails else "completed")


@pytest.mark.parametrize("is_callable", [False, True])
def test_default_layers_go_outside_every_actors_own(is_callable):
    trace, broker = [], StubBroker()
    default = [Tracing("default", trace)]
    broker.add_middleware(JobMiddleware(default=(lambda job: default) if is_callable else default))
    with Harness(broker) as dq:
        actor_with([Tracing("own", trace)], broker=broker).send()
        dramatiq.actor(lambda: None, actor_name="bare", broker=broker).send()
        dq.drain()

    assert trace == [">default", ">own", "<own", "<default", ">default", "<default"]


@pytest.mark.parametrize("position", [0, 3, 99])
def test_job_middleware_works_anywhere_in_the_list(position):
    middleware = [each() for each in dramatiq.middleware.default_middleware]
    middleware.insert(position, JobMiddleware())
    broker = StubBroker(middleware=middleware)
    with Harness(broker) as dq:
        assert play(dq, actor_with([RateLimited(1, 10)], broker=broker), [0, 0]) == [0, 10]


def test_a_layer_that_swallows_an_exception_makes_the_attempt_a_success(dq):
    def forgiving(job, next):
        try:
            return next(job)
        except OSError:
            return "fallback"

    message = actor_with([forgiving], failing_if, max_retries=3).send()
    dq.advance(3600)

    assert (dq[message].state, dq[message].result, dq[message].starts) == ("completed", "fallback", [0])


@pytest.mark.parametrize(
    ("layer", "result"),
    [
        (through, 21),
        (lambda job, next: next(job) * 2, 42),
        (lambda job, next: next(job) and None, 21),
        (lambda job, next: next(job) and 0, 0),
    ],
)
def test_a_layer_may_replace_the_result_and_none_leaves_it(dq, layer, result):
    message = actor_with([layer], lambda: 21).send()
    dq.drain()

    assert dq[message].result == result


def test_a_layer_may_call_next_again(dq):
    def twice(job, next):
        try:
            return next(job)
        except OSError:
            return next(job)

    outcomes = iter([True, False])
    message = actor_with([twice, UniqueJob()], lambda: failing_if(next(outcomes))).send()
    dq.drain()

    assert dq[message].state == "completed"


@pytest.mark.parametrize("layer", [lambda job, next: "ignored", Skip(True), Skip(lambda job: job.arguments["n"])])
def test_a_skipped_job_is_not_retried_and_fires_no_callback(dq, caplog, layer):
    callback = actor_with([])
    actor = actor_with([through, layer], lambda n: n, max_retries=3, on_success=callback.actor_name)
    message = actor.send_with_options(args=(1,), on_failure=callback)
    dq.advance(3600)

    assert [(job.state, job.starts, job.result) for job in dq.jobs()] == [("skipped", [], None)]
    assert dq[message].error is None
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


def test_skip_is_asked_as_each_job_runs(dq):
    actor = actor_with([Skip(when=lambda job: 10 <= dq.now < 20), Skip(False)])

    assert play(dq, actor, [0, 10, 19, 20]) == [0, "skipped", "skipped", 20]


def test_the_job_has_its_name_arguments_message_and_attempt(dq):
    seen = []

    def body(a, b=2, *rest, c=3, **more):
        job = current_job()
        seen.append((job.name, job.arguments, job.message.message_id, job.attempt, job.instance))
        failing_if(job.attempt == 1)

    message = actor_with([through], body, name="sums", max_retries=1).send(1, c=4, d=5)
    dq.advance(3600)

    arguments = {"a": 1, "b": 2, "rest": (), "c": 4, "more": {"d": 5}}
    assert seen == [("sums", arguments, message.message_id, attempt, None) for attempt in (1, 2)]
    assert current_job() is None


def test_an_actor_without_layers_has_a_current_job(dq):
    message = dramatiq.actor(lambda n: current_job().arguments, actor_name="bare").send(n=1)
    dq.drain()

    assert dq[message].result == {"n": 1}


def test_a_list_can_be_built_for_each_job(dq):
    actor = actor_with(lambda job: [RateLimited(1, 10)] if job.arguments["plan"] == "free" else [], lambda plan: None)

    assert play(dq, actor, [(0, "free"), (0, "free"), (0, "paid"), (0, "paid")]) == [0, 10, 0, 0]


def test_async_actors_take_the_same_layers(dq):
    trace = []

    @dramatiq.actor(middleware=[Tracing("A", trace), RateLimited(1, 10, key="user:{user}"), Timeout(60)])
    async def fetch(user):
        await asyncio.sleep(0)
        trace.append(current_job().arguments["user"])
        return user

    assert play(dq, fetch, [(0, 7), (0, 7)]) == [0, 10]
    assert trace == [">A", 7, "<A", ">A", "<A", ">A", 7, "<A"]
    assert [job.result for job in dq.jobs()] == [7, 7]


def test_generic_actors_take_the_same_layers(dq):
    class Notify(dramatiq.GenericActor):
        class Meta:
            middleware = (RateLimited(1, 10, key="user:{user}"),)

        def perform(self, user):
            return user

    assert play(dq, Notify, [(0, 1), (0, 1), (0, 2)]) == [0, 10, 0]
    assert Notify(3) == 3


def test_a_decorator_may_supply_arguments_of_the_actor(dq):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, session="db", **kwargs)

        return wrapper

    actor = actor_with([RateLimited(1, 10, key="{user}")], with_session(lambda user, session: session))

    assert play(dq, actor, [(0, 1), (0, 1), (0, 2)]) == [0, 10, 0]


def test_a_decorator_may_supply_the_first_argument(dq):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(user):
            return function("db", user)

        return wrapper

    actor = actor_with([RateLimited(1, 10, key="{user}")], with_session(lambda session, user: session))

    assert play(dq, actor, [(0, 1), (0, 1), (0, 2)]) == [0, 10, 0]


def test_a_direct_call_runs_no_layers_even_from_inside_a_job(dq):
    trace = []
    inner = actor_with([Skip(True)], lambda: "called")

    def body(depth):
        return outer(depth - 1) if depth else inner()

    outer = actor_with([Tracing("outer", trace), UniqueJob()], body)
    assert outer(1) == "called"
    assert trace == []

    message = outer.send(2)
    dq.drain()
    assert (dq[message].result, trace) == ("called", [">outer", "<outer"])


def test_a_custom_layer_may_apply_a_built_in_one_whose_key_is_then_literal(dq):
    def per_tenant(job, next):
        return RateLimited(1, 10, key=f"{{tenant}}:{job.arguments['tenant']}").handle(job, next)

    actor = actor_with([per_tenant], lambda tenant: None)

    assert play(dq, actor, [(0, "a"), (0, "a"), (0, "b"), (0, "a")]) == [0, 10, 0, 20]
    assert play(dq, actor, [(dq.now, "a")] * 2, until=dq.now)[1] == "waiting"
    assert dq.jobs("waiting")[0].key == "{tenant}:a"


def test_a_subclass_of_a_built_in_may_wrap_its_handle(dq):
    class UnlessUrgent(RateLimited):
        def handle(self, job, next):
            return next(job) if job.arguments["urgent"] else super().handle(job, next)

    actor = actor_with([UnlessUrgent(1, 10)], lambda urgent: None)

    assert play(dq, actor, [(0, False), (0, False), (0, True)]) == [0, 10, 0]


def test_a_built_in_function_can_be_an_actor(dq):
    assert play(dq, actor_with([RateLimited(1, 10)], max), [(0, 1, 2), (0, 3, 4)]) == [0, 10]
    assert [job.result for job in dq.jobs()] == [2, 4]
