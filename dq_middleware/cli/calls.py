"""Shows a job as a call of its actor, without its secret arguments."""

from dataclasses import replace
from functools import cached_property

from ..control import Control, WaitingJob
from ..core.masking import MASK, argument_without_secrets
from ..core.secret_names import is_secret_position

_LONGEST_CALL = 120


class SecretArguments:
    """Masks jobs' arguments. It reads the names of the actors' parameters once, when it first needs them."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def masked(self, job: WaitingJob) -> WaitingJob:
        if job.args is None or job.kwargs is None:
            return job
        parameters = self._parameters.get(job.actor, []) if job.args else []
        args = [
            MASK if is_secret_position(parameters, place, value) else argument_without_secrets(value)
            for place, value in enumerate(job.args)
        ]
        return replace(job, args=args, kwargs=argument_without_secrets(job.kwargs))

    @cached_property
    def _parameters(self) -> dict[str, list[str]]:
        return {actor.name: actor.parameters for actor in self._control.actors()}


def call_of(job: WaitingJob) -> str:
    if job.args is None or job.kwargs is None:
        return f"{job.actor}(…)"
    arguments = ", ".join([*map(repr, job.args), *(f"{name}={value!r}" for name, value in job.kwargs.items())])
    return f"{job.actor}({arguments if len(arguments) <= _LONGEST_CALL else arguments[:_LONGEST_CALL] + '…'})"
