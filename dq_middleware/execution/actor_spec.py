"""An actor's layers, checked when it is declared."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper, wraps
from typing import Any

from dramatiq import Actor, Message

from ..core.built_in import BoundGuard
from ..core.dispatchable import ClassTarget
from ..core.errors import ConfigurationError, InvalidJobError, Snooze
from ..core.job import Job, Layer, Layers, current_job
from ..core.pipeline import Pipeline
from ..core.target import FunctionTarget, Target
from ..core.values import is_async, takes
from ..timeouts.interrupts import run_coroutine


def fingerprint_of(guards: Sequence[BoundGuard]) -> str:
    described = [(guard.rule, None if callable(key := guard.layer._key) else key) for guard in guards]
    return hashlib.blake2b(ascii(described).encode(), digest_size=8).hexdigest()


class ThroughLayers:
    """Stands as `actor.fn` in a worker, outside what other middleware has wrapped around it."""

    def __init__(self, function: Callable[..., Any], run: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self._run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.function, args, kwargs)


class ActorSpec:
    def __init__(self, actor: Actor[..., Any], function: Callable[..., Any], default: Layers) -> None:
        """`function` is the actor's, as it was written."""
        self.actor = actor
        self.name = actor.actor_name
        self.module = function.__module__
        self.target: Target = function if isinstance(function, ClassTarget) else FunctionTarget(function)
        #: What stands as `actor.fn` until other middleware wraps it.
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
        self.is_dynamic = any(map(callable, self._lists))
        self.has_layers = bool(self._lists)
        self.sender_guards = [guard for guard in self.fixed.guards if guard.kind.acts_at_send]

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
    def fingerprint(self) -> str:
        """Changes when a deploy changes the guards. Empty if that cannot be known."""
        return "" if self.is_dynamic else fingerprint_of(self.fixed.guards)

    def pipeline_for(self, job: Job) -> Pipeline:
        if not self.is_dynamic:
            return self.fixed
        pipeline = Pipeline()
        for layers in self._lists:
            if callable(layers):
                pipeline = pipeline.extended(self._ask(layers, job), self.name, None)
            else:
                pipeline = pipeline.extended(layers, self.name, self.target.parameters)
        return pipeline

    def _ask(self, layers: Callable[[Job], Sequence[Layer]], job: Job) -> Sequence[Layer]:
        try:
            return layers(job)
        except Exception as error:
            # It stays the error that it is, for `throws` and `retry_when`.
            if not isinstance(error, InvalidJobError | Snooze):
                error.add_note(f"Raised while building the middleware list of {self.name!r}.")
            raise


#: By actor name, for a child process to find its job.
actors_in_process: dict[str, ActorSpec] = {}
