"""An actor's layers, checked when it is declared."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from dramatiq import Actor

from ..dispatchable import ClassTarget
from ..errors import ConfigurationError, InvalidJobError, Snooze
from ..job import Job, Layer, Layers
from ..layers.base import BoundGuard
from ..pipeline import SENDER_KINDS, Pipeline
from ..target import FunctionTarget, Target
from ..values import is_async, takes
from .internals import own_function


def fingerprint_of(guards: Sequence[BoundGuard]) -> str:
    described = [(guard.rule, None if callable(key := guard.layer._key) else key) for guard in guards]
    return hashlib.blake2b(ascii(described).encode(), digest_size=8).hexdigest()


class Plan:
    def __init__(self, actor: Actor[..., Any], default: Layers) -> None:
        function = own_function(actor)
        self.name = actor.actor_name
        self.module = function.__module__
        self.target: Target = function if isinstance(function, ClassTarget) else FunctionTarget(function)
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
        self.sender_guards = [guard for guard in self.fixed.guards if guard.rule.kind in SENDER_KINDS]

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
plans_in_process: dict[str, Plan] = {}
