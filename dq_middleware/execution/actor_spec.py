"""Holds an actor's layers, and checks them when the actor is declared."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial, update_wrapper, wraps
from typing import Any

from dramatiq import Actor, Message

from ..core.built_in import BoundGuard, SchedulingLayer
from ..core.dispatchable import ClassTarget
from ..core.errors import ConfigurationError, InvalidJobError, Snooze
from ..core.failure_text import shortened, without_own_callers
from ..core.fingerprints import code_of
from ..core.job import Job, Layer, Layers, current_job
from ..core.layer_text import as_written
from ..core.pipeline import Pipeline
from ..core.placement import NO_TENANT, Placement, placement_at
from ..core.target import FunctionTarget, Target
from ..core.values import is_async, takes
from ..layers.batch import Batch
from ..layers.fair_share import FairShare
from ..layers.in_order import InOrder
from ..layers.timeout import Timeout
from ..store.outlines import ActorOutline, GuardOutline
from ..timeouts.coroutines import run_coroutine
from .batch_spec import BatchSpec


class ThroughLayers:
    """Replaces `actor.fn` in a worker, outside any wrappers that other middleware has added."""

    def __init__(self, function: Callable[..., Any], run: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self._run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._run(self.function, args, kwargs)
        except Exception as error:
            # Dramatiq formats a job's traceback twice, and those frames would be most of it.
            error.__traceback__ = without_own_callers(error.__traceback__)
            raise


class ActorSpec:
    def __init__(self, actor: Actor[..., Any], function: Callable[..., Any], default: Layers) -> None:
        """`function` is the actor's function as the user wrote it."""
        self.actor = actor
        self.name = actor.actor_name
        self.module = function.__module__
        self.target: Target = function if isinstance(function, ClassTarget) else FunctionTarget(function)
        #: The value of `actor.fn` until other middleware wraps it.
        self.innermost = self._innermost(function)
        listed = actor.options.get("middleware")
        self._lists = [each for each in (default, listed, self.target.own_layers) if each not in (None, (), [])]

        #: The layers that every job has.
        self.fixed = Pipeline()
        for layers in self._lists:
            if not callable(layers) or isinstance(layers, type):
                self.fixed = self.fixed.extended(layers, self.name, self.target.parameters)
            elif is_async(layers) or not takes(layers, 1):
                raise ConfigurationError(
                    f"Actor {self.name!r}: a callable for middleware is a plain function `job -> list`. "
                    f"If {layers!r} is a layer, put it in a list."
                )
        self.fixed.check_async_layers(self.name, is_async_actor=self.target.is_async)
        self.is_dynamic = any(map(callable, self._lists))
        self.batch = self._batch_spec() if Batch in self.fixed.placers else None
        self.fixed = self.batch.pipeline if self.batch else self.fixed
        self.has_layers = bool(self._lists)
        self.sender_guards = [guard for guard in self.fixed.guards if guard.kind.acts_at_send]
        #: Whether the actor's jobs go to the waiting room when they are sent.
        self.is_scheduled = bool(self.fixed.placers)
        self.is_in_order = InOrder in self.fixed.placers
        #: Whether `max_stuck` applies. If the layers are built per job, this is set once `max_stuck` stops a job.
        self.may_get_stuck = any(isinstance(step, Timeout) and step.isolation != "process" for step in self.fixed.steps)

    def _batch_spec(self) -> BatchSpec:
        where = f"Actor {self.name!r}, layer Batch"
        if self.is_dynamic:
            raise ConfigurationError(
                f"{where}: the jobs of a batch share one call, so they cannot have layers that are built for each job; "
                "list those in `middleware=[...]` (a class keyword for a job class), with a key template or callable."
            )
        if type(self.actor).__call__ is not Actor.__call__:
            raise ConfigurationError(
                f"{where}: the `__call__` of its actor class would see only one job of each batch; "
                "move that code to a layer, or to a decorator of the function."
            )
        return BatchSpec(self.name, self.target, self.fixed)

    def _innermost(self, function: Callable[..., Any]) -> Callable[..., Any]:
        target = self.target

        @wraps(function, updated=())
        def run(*args: Any, **kwargs: Any) -> Any:
            job = current_job()
            is_class = isinstance(target, ClassTarget) and job is not None and job.name == self.name
            call = partial(target.call, job) if is_class and job else partial(function, *args, **kwargs)
            return run_coroutine(call) if target.is_async else call()

        return run if target.is_async or isinstance(target, ClassTarget) else function

    def bind(self, message: Message[Any]) -> tuple[dict[str, Any], Any]:
        try:
            return self.target.bind(message)
        except InvalidJobError:
            function = self.actor.fn.function if isinstance(self.actor.fn, ThroughLayers) else self.actor.fn
            is_wrapped = function is not self.innermost or type(self.actor).__call__ is not Actor.__call__
            if not (is_wrapped and isinstance(self.target, FunctionTarget)):
                raise
        # The wrapper may add arguments, or take some away.
        return self.target.bind_what_fits(message), None

    @property
    def outline(self) -> ActorOutline:
        guards = [
            GuardOutline(
                guard.name,
                guard.rule.resource.partition(":")[0],
                self._written_key(guard),
                guard.rule.max,
                guard.rule.cost,
            )
            for guard in self.fixed.guards
        ]
        layers = [shortened(as_written(layer)) for layer in self.fixed.layers]
        return ActorOutline(self.actor.queue_name, guards, self.is_dynamic, "", layers, [*self.target.parameters])

    def _written_key(self, guard: BoundGuard) -> str | None:
        if (key := guard.layer._key) is None and not (guard.kind.acts_at_send or guard.kind.forms_batches):
            return self.name.replace("{", "{{").replace("}", "}}")
        return key if isinstance(key, str) else None

    @cached_property
    def code(self) -> str:
        """A fingerprint that changes when a deploy changes the layers.

        It is computed on first use, when the app's modules are fully imported.
        """
        by_job: list[object] = [layers for layers in self._lists if callable(layers)]
        if isinstance(self.target, ClassTarget) and self.target.own_layers:
            by_job.append(self.target.job_class.middleware)
        scheduling = [layer for layer in self.fixed.layers if isinstance(layer, SchedulingLayer)]
        return code_of(scheduling, self.fixed.guards, by_job)

    @cached_property
    def early_guards(self) -> list[BoundGuard]:
        """The outermost guards, if a worker may take them for a job before Dramatiq's hooks have seen the job.

        That must run none of the user's functions, which may rely on those hooks.
        """
        first = self.fixed.steps[0] if self.fixed.steps else None
        if self.is_dynamic or self.is_scheduled or self.sender_guards or not isinstance(self.target, FunctionTarget):
            return []
        return first if isinstance(first, list) and all(guard.layer._may_be_taken_early for guard in first) else []

    @cached_property
    def guards_known_at_send(self) -> list[BoundGuard]:
        """The guards with which a job set's member enters the waiting room, if it has no scheduling layer.

        A worker must work out guards that call the user's functions, or that come after a layer which may skip the job.
        """
        first = self.fixed.steps[0] if self.fixed.steps else None
        is_first = not self.is_dynamic and first == self.fixed.guards
        is_plain = all(guard.layer._may_be_taken_early or guard.kind.acts_at_send for guard in self.fixed.guards)
        return self.fixed.guards if is_first and is_plain else self.sender_guards

    @cached_property
    def rank(self) -> str:
        """The rank of a job that no scheduling layer has placed."""
        return placement_at(self.actor.priority).rank

    def placement_of(self, job: Job) -> Placement:
        placement = placement_at(self.actor.priority)
        for place in self.fixed.placers.values():
            place(job, placement)
        return placement

    def tenant_of(self, job: Job) -> str:
        """Returns the job's tenant in its stored form, or `NO_TENANT` if it has none or that cannot be worked out."""
        if (place := self.fixed.placers.get(FairShare)) is None:
            return NO_TENANT
        placement = Placement(0)
        with suppress(Exception):
            place(job, placement)
        return placement.tenant

    def pipeline_for(self, job: Job) -> Pipeline:
        if not self.is_dynamic:
            return self.fixed
        pipeline = Pipeline()
        for layers in self._lists:
            if callable(layers):
                pipeline = pipeline.extended(self._ask(layers, job), self.name, None)
            else:
                pipeline = pipeline.extended(layers, self.name, self.target.parameters)
        pipeline.check_async_layers(self.name, is_async_actor=self.target.is_async)
        return pipeline

    def _ask(self, layers: Callable[[Job], Sequence[Layer]], job: Job) -> Sequence[Layer]:
        try:
            return layers(job)
        except Exception as error:
            # The error is not wrapped, so that `throws` and `retry_when` still recognise it.
            if not isinstance(error, InvalidJobError | Snooze):
                error.add_note(f"Raised while building the middleware list of {self.name!r}.")
            raise


def job_of(message: Message[Any], actor: ActorSpec | None) -> Job:
    """`actor` is None if this process has no such actor."""
    return Job(message, actor.bind if actor else lambda _: ({}, None))


#: The specs by actor name, so that a child process can find the actor of its job.
actors_in_process: dict[str, ActorSpec] = {}
