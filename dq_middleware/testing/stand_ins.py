"""What the harness puts in place of the parts of an app that need a server, another thread or another process."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any, cast
from unittest.mock import patch

from dramatiq import Broker, Middleware
from dramatiq.asyncio import get_event_loop_thread, set_event_loop_thread
from dramatiq.middleware import AsyncIO, GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend as StubRateLimits
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend as StubResults

from ..app import App
from ..core.job import Job
from ..core.pipeline import Pipeline
from ..execution.actor_spec import ActorSpec
from ..layers.timeout import Timeout
from ..quotas.permit_keeper import PermitKeeper
from ..quotas.process_quotas import ProcessQuotas
from ..store.admin import notices
from ..store.admin.directory import Directory
from ..store.connection import Connection
from ..worker.process import WorkerProcess
from .clocked_background import ClockedBackground
from .event_loop import LoopOfTheTest

# Dramatiq's Prometheus works only under the `dramatiq` command. django-dramatiq's DbConnectionsMiddleware would close
# the test's transaction.
_LEFT_OUT = ("Prometheus", "DbConnectionsMiddleware")


def middleware_without_servers(broker: Broker, exits: ExitStack) -> list[Middleware]:
    for middleware in broker.middleware:
        if isinstance(middleware, Results):
            backend = StubResults(encoder=middleware.backend.encoder)
            # The class's own dict would be shared between tests.
            backend.results = {}
            exits.enter_context(patch.object(middleware, "backend", backend))
        elif isinstance(middleware, GroupCallbacks):
            exits.enter_context(patch.object(middleware, "rate_limiter_backend", StubRateLimits()))
    return [middleware for middleware in broker.middleware if type(middleware).__name__ not in _LEFT_OUT]


def use_background(app: App, background: ClockedBackground, exits: ExitStack) -> None:
    @cache
    def quotas_in(pid: int) -> ProcessQuotas:
        return ProcessQuotas(PermitKeeper(app.new_store(), app.events, app.settings.on_store_error, background))

    # Two threads that both made the first call would each get their own.
    quotas_in(os.getpid())
    exits.enter_context(patch.object(app, "quotas", lambda: quotas_in(os.getpid())))
    exits.enter_context(background.noting_waiters())


def ignore_real_time(worker: WorkerProcess, exits: ExitStack) -> None:
    # The real lengths of jobs mean nothing on the test's clock.
    exits.enter_context(patch.object(worker.dispatcher.pace, "note", lambda actor, seconds: None))
    # The clock jumps, and the worker must not then look dead. So it does not report what it serves or does.
    exits.enter_context(patch.object(worker.notices, "_lifetime", 0))
    exits.enter_context(patch.object(worker.activity, "report", dict))
    is_unserved, own = Directory.is_unserved, worker.notices._store.connection
    exits.enter_context(
        patch.object(
            Directory, "is_unserved", lambda self, route: self.connection is not own and is_unserved(self, route)
        )
    )


def keep_ends_in_order(worker: WorkerProcess, connection: Connection, exits: ExitStack) -> None:
    """Gives each end of a job a later time than all before it, as fences do, although the clock stands still."""
    latest = 0

    def next_time() -> int:
        nonlocal latest
        fence = int(cast(bytes | None, connection.client.get(f"{connection.prefix}fence")) or 0)
        latest = max(worker.notices._store.now(), fence + 1, latest + 1)
        return latest

    for recorder in (worker.history, worker.successes):
        exits.enter_context(patch.object(recorder, "_clock", next_time))


def check_in_on_notice(own: Connection, check_in: Callable[[], None], exits: ExitStack) -> None:
    """Makes the worker check in when an operator's command waits for it, since it has no thread that would."""
    wait_until_heard = notices.wait_until_heard

    def check_in_first(connection: Connection, *args: Any, **options: Any) -> bool:
        if connection is own:
            check_in()
        return wait_until_heard(connection, *args, **options)

    exits.enter_context(patch.object(notices, "wait_until_heard", check_in_first))


def use_event_loop(broker: Broker, loop: LoopOfTheTest, exits: ExitStack) -> None:
    """Makes async jobs run on the test's event loop.

    A broker without `AsyncIO` gets no loop, so that its async jobs fail here as they would on a worker.
    """
    if any(isinstance(middleware, AsyncIO) for middleware in broker.middleware):
        exits.callback(set_event_loop_thread, get_event_loop_thread())
        exits.callback(loop.close)
        set_event_loop_thread(cast(Any, loop))


def keep_jobs_on_this_thread(exits: ExitStack) -> None:
    """Makes jobs with a `Timeout` run on the test's thread.

    Another thread would not see the test's transaction. A child process would not see its mocks, and would use the real
    broker.
    """
    pipeline_for = ActorSpec.pipeline_for

    def without_isolation(actor: ActorSpec, job: Job) -> Pipeline:
        pipeline = pipeline_for(actor, job)
        steps = [replace(step, isolation="none") if isinstance(step, Timeout) else step for step in pipeline.steps]
        return replace(pipeline, steps=steps)

    exits.enter_context(patch.object(ActorSpec, "pipeline_for", without_isolation))
