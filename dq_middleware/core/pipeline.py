"""Checks a list of layers, and arranges it into the steps that a worker takes."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import dramatiq

from .built_in import BoundGuard, BuiltIn, Guard, SchedulingLayer
from .errors import ConfigurationError
from .job import Job, Next
from .placement import Placer
from .rules import Rule
from .values import is_async, takes


@dataclass(frozen=True)
class AsyncStep:
    """A user's layer that is written with `async def`."""

    function: Callable[[Job, Next], Any]


#: A list stands for neighbouring guards, which one call to Redis decides together.
Step: TypeAlias = list[BoundGuard] | BuiltIn | AsyncStep | Callable[[Job, Next], Any]

_ONLY_IN_FIXED_LISTS = (
    "it acts when a job is sent, so it cannot be in a list that is built for each job; put it in "
    "`middleware=[...]` (a class keyword for a job class), with a key template or callable"
)
NOT_IN_A_CHILD = (
    'with Timeout(isolation="process"), since the job runs in another process; write the layer with `def`, '
    "or use the default isolation"
)
_ONLY_ONE = "an actor can have only one; remove the other"


@dataclass
class Pipeline:
    steps: list[Step] = field(default_factory=list)
    guards: list[BoundGuard] = field(default_factory=list)
    #: The layers as they were written.
    layers: list[object] = field(default_factory=list)
    #: The placer of each scheduling layer, by the layer's built-in class.
    placers: dict[type, Placer] = field(default_factory=dict)
    #: Whether one of the guards has no key function, and so applies to every job.
    guards_every_job: bool = False

    def extended(self, layers: object, actor_name: str, parameters: Collection[str] | None) -> "Pipeline":
        """Returns a copy with `layers` added on the inside. `parameters` is None for a list that is built per job."""
        if not isinstance(layers, list | tuple):
            raise ConfigurationError(
                f"Actor {actor_name!r}: middleware must be a list of layers, or a callable `job -> list`, "
                f"not {layers!r}."
            )
        pipeline = Pipeline(
            [*self.steps], [*self.guards], [*self.layers, *layers], {**self.placers}, self.guards_every_job
        )
        for layer in layers:
            with _blaming(actor_name, layer):
                pipeline._add(layer, actor_name, parameters)
        return pipeline

    def with_built_in(self, layer: BuiltIn, actor_name: str) -> "Pipeline":
        """Adds a layer with its built-in behaviour, even if a subclass has its own `handle`."""
        with _blaming(actor_name, layer):
            self._add_built_in(layer, actor_name, None)
        return self

    def has_guard_for(self, job: Job) -> bool:
        return any(guard.applies_to(job) for guard in self.guards)

    def check_async_layers(self, actor_name: str, *, is_async_actor: bool) -> None:
        """Checks that any async layers can run.

        They use the job's own event loop, so the job must run on an event loop in this process.
        """
        for step in (each for each in self.steps if isinstance(each, AsyncStep)):
            where = f"Actor {actor_name!r}, layer {name_of_layer(step.function)}: the layer cannot be async"
            if not is_async_actor:
                raise ConfigurationError(
                    f"{where} on an actor that is not async; write the layer with `def`, or the actor with `async def`."
                )
            if any(isinstance(other, BuiltIn) and getattr(other, "isolation", "") == "process" for other in self.steps):
                raise ConfigurationError(f"{where} {NOT_IN_A_CHILD}.")

    def _add(self, layer: Any, actor_name: str, parameters: Collection[str] | None) -> None:
        if isinstance(layer, BuiltIn) and type(layer).handle is BuiltIn.handle:
            self._add_built_in(layer, actor_name, parameters)
        else:
            self.steps.append(_custom_step(layer))

    def _add_built_in(self, layer: BuiltIn, actor_name: str, parameters: Collection[str] | None) -> None:
        if isinstance(layer, SchedulingLayer):
            self._add_placer(layer, parameters)
        if isinstance(layer, Guard):
            guard = layer._bind(actor_name, parameters)
            _check_among(guard, self.guards, is_fixed=parameters is not None)
            self._add_guard(guard)
        elif not isinstance(layer, SchedulingLayer):
            layer._check()
            self.steps.append(layer)

    def _add_placer(self, layer: SchedulingLayer, parameters: Collection[str] | None) -> None:
        kind = next(each for each in type(layer).__mro__ if SchedulingLayer in each.__bases__)
        if parameters is None:
            raise ValueError(_ONLY_IN_FIXED_LISTS)
        if kind in self.placers:
            raise ValueError(_ONLY_ONE)
        self.placers[kind] = layer._placer(parameters)

    def _add_guard(self, guard: BoundGuard) -> None:
        # Guards take no time, so they move outside neighbouring timeouts and are decided with the guards there.
        index = len(self.steps)
        while index and isinstance(outer := self.steps[index - 1], BuiltIn) and outer._lets_guards_out:
            index -= 1
        neighbours = self.steps[index - 1] if index else None
        if isinstance(neighbours, list):
            self.steps[index - 1] = [*neighbours, guard]
        else:
            self.steps.insert(index, [guard])
        self.guards.append(guard)
        self.guards_every_job = self.guards_every_job or not callable(guard.layer._key)


def rules_of(guards: list[BoundGuard], job: Job) -> tuple[list[BoundGuard], list[Rule], list[str]]:
    """Returns those of a group of neighbouring guards that apply to the job, and their rules as objects and encoded."""
    applying, rules, encoded = [], [], []
    for guard in guards:
        if found := guard.rule_for(job):
            applying.append(guard)
            rules.append(found[0])
            encoded.append(found[1])
    if len(rules) > 1 and len({(rule.kind, rule.key) for rule in rules}) < len(rules):
        rules = [
            guard.layer._merged(rule, [other for other in rules if other.resource == rule.resource], job)
            for guard, rule in zip(applying, rules, strict=True)
        ]
        encoded = [rule.encode() for rule in rules]
    return applying, rules, encoded


@contextmanager
def _blaming(actor_name: str, layer: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        name = getattr(layer, "__name__", type(layer).__name__)
        raise ConfigurationError(f"Actor {actor_name!r}, layer {name}: {error}.") from None


def name_of_layer(layer: Callable[..., Any]) -> str:
    """Returns the name of a layer's function, or of the class whose `handle` it is."""
    owner = getattr(layer, "__self__", layer)
    return getattr(owner, "__name__", type(owner).__name__)


def _custom_step(layer: Any) -> AsyncStep | Callable[[Job, Next], Any]:
    if isinstance(layer, type):
        raise ValueError(f"this is a class; list an instance, such as {layer.__name__}(...)")
    step: Callable[[Job, Next], Any] = getattr(layer, "handle", layer)
    if isinstance(layer, dramatiq.Middleware) and step is layer:
        raise ValueError("this is Dramatiq's own kind of middleware; pass it to broker.add_middleware()")
    if inspect.isasyncgenfunction(step):
        raise ValueError("a generator would skip every job; write `await next(job)` in place of `yield`")
    if inspect.isgeneratorfunction(step):
        raise ValueError("a generator would skip every job; call `next(job)` in place of `yield`")
    if not takes(step, 2):
        raise ValueError(f"a layer has `handle(job, next)` or is a function `(job, next)`, and {layer!r} is not")
    return AsyncStep(step) if is_async(step) else step


def _check_among(guard: BoundGuard, others: Sequence[BoundGuard], *, is_fixed: bool) -> None:
    if guard.kind.acts_at_send and not is_fixed:
        raise ValueError(_ONLY_IN_FIXED_LISTS)
    for other in others:
        if other.kind is not guard.kind:
            continue
        if guard.kind.acts_at_send:
            raise ValueError(_ONLY_ONE)
        guard.layer._check_beside(guard.rule, other)
