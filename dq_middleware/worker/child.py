"""The program of a child process, which runs jobs under `Timeout(isolation="process")`."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dramatiq import Message

from ..adapters.other_middleware import ThreadHooks
from ..adapters.worker import import_app
from ..core.errors import ConfigurationError
from ..core.job import Job, running_job
from ..execution.actor_spec import actors_in_process
from ..timeouts.child_main import serve


class _App:
    def load(self, imports: list[str]) -> None:
        self._hooks = ThreadHooks(import_app(imports[0], imports[1:]))

    @contextmanager
    def job(self, module: str, message: Message[Any], fence: int | None) -> Iterator[Callable[[], Any]]:
        importlib.import_module(module)
        if (spec := actors_in_process.get(message.actor_name)) is None:
            raise ConfigurationError(
                f'isolation="process" needs actor {message.actor_name!r} to be declared on import of {module!r}.'
            )
        job = Job(message, spec.bind)
        job.fence = fence
        running_job.set(job)
        with self._hooks.in_child(message):
            yield partial(spec.actor.fn, *message.args, **message.kwargs)


main = partial(serve, _App())
