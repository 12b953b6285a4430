"""What the harness puts in place of the parts of an app that need a server, another thread or another process."""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

from dramatiq import Broker, Middleware
from dramatiq.middleware import AsyncIO, GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend as StubRateLimits
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend as StubResults

from ..core.job import Job
from ..core.pipeline import Pipeline
from ..execution.actor_spec import ActorSpec
from ..layers.timeout import Timeout

# Dramatiq's works only under the `dramatiq` command, and django-dramatiq's would close the test's transaction.
_LEFT_OUT = ("Prometheus", "DbConnectionsMiddleware")


def middleware_without_servers(broker: Broker, exits: ExitStack) -> list[Middleware]:
    for middleware in broker.middleware:
        if isinstance(middleware, Results):
            backend = StubResults(encoder=middleware.backend.encoder)
            # The class's own would be shared between tests.
            backend.results = {}
            exits.enter_context(patch.object(middleware, "backend", backend))
        elif isinstance(middleware, GroupCallbacks):
            exits.enter_context(patch.object(middleware, "rate_limiter_backend", StubRateLimits()))
        elif isinstance(middleware, AsyncIO):
            middleware.before_worker_boot(broker, None)
            exits.callback(middleware.after_worker_shutdown, broker, None)
    return [middleware for middleware in broker.middleware if type(middleware).__name__ not in _LEFT_OUT]


def keep_jobs_on_this_thread(exits: ExitStack) -> None:
    """Another thread would miss the test's transaction. A child would miss its mocks, and use the real broker."""
    pipeline_for = ActorSpec.pipeline_for

    def without_isolation(actor: ActorSpec, job: Job) -> Pipeline:
        pipeline = pipeline_for(actor, job)
        steps = [replace(step, isolation="none") if isinstance(step, Timeout) else step for step in pipeline.steps]
        return replace(pipeline, steps=steps)

    exits.enter_context(patch.object(ActorSpec, "pipeline_for", without_isolation))
