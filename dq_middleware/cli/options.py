"""What the commands share: which Redis and namespace they work on, and their common options."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated

import typer

from ..adapters.worker import import_app
from ..app import App
from ..core.errors import ConfigurationError
from ..core.keys import stored_key
from ..core.settings import DEFAULT_NAMESPACE, checked_namespace, from_environment
from ..middleware import app_of
from ..store.admin.directory import Directory
from ..store.connection import Connection, describe
from ..store.urls import DEFAULT_REDIS_URL, redis_client
from .terminal import CommandError, Exit

_HASHED_KEY = re.compile(r"[!-~]{60}%%[0-9a-f]{32}")


def _stored(key: str) -> str:
    if not key:
        raise typer.BadParameter("a key cannot be empty")
    # A long key is shown hashed, and is taken in that form as well as in full.
    return key if _HASHED_KEY.fullmatch(key) else stored_key(key)


def _not_empty(text: str) -> str:
    # An unset shell variable must not come to mean "all".
    if not text:
        raise typer.BadParameter("it cannot be empty")
    return text


_KEY_HELP = "A key as `dqm status` shows it. A layer with no key has its actor's name."
KeyArgument = Annotated[str, typer.Argument(parser=_stored, metavar="KEY", help=_KEY_HELP)]
OptionalKeyArgument = Annotated[str | None, typer.Argument(parser=_stored, metavar="[KEY]", help="Only this key.")]
KeyOption = Annotated[str | None, typer.Option("--key", parser=_stored, metavar="KEY", help=_KEY_HELP)]
ActorOption = Annotated[str | None, typer.Option("--actor", parser=_not_empty, metavar="NAME", help="An actor's name.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


@dataclass
class Place:
    """Nothing is read or imported until a command needs it."""

    redis_url: str | None
    namespace: str | None
    app: str | None

    @cached_property
    def connection(self) -> Connection:
        if self.app is not None:
            return load_app(self.app).store.connection
        name, url = "--redis-url", self.redis_url
        for variable in ("DQ_REDIS_URL", "DQ_BROKER_URL"):
            if url is None:
                name, url = variable, from_environment(variable)
        if name == "DQ_BROKER_URL" and url and url.startswith("amqp"):
            raise ConfigurationError("DQ_BROKER_URL is RabbitMQ, and limits are in Redis: set DQ_REDIS_URL.")
        namespace = self.namespace
        if namespace is None:
            namespace = from_environment("DQ_NAMESPACE") or DEFAULT_NAMESPACE
        return Connection(redis_client(DEFAULT_REDIS_URL if url is None else url, name), checked_namespace(namespace))

    def __str__(self) -> str:
        return f"namespace {self.connection.namespace} of {describe(self.connection.client)}"

    def open(self) -> Directory:
        """Refuses a namespace that no worker has used, which is most likely a slip."""
        directory = Directory(self.connection)
        if not directory.overview.is_known:
            raise CommandError(f"No worker has run in {self}. Check the URL and the namespace.")
        return directory


def place_of(context: typer.Context) -> Place:
    place: Place = context.obj
    return place


def load_app(broker: str, modules: Sequence[str] = ()) -> App:
    """Imports an app as `dramatiq` does. What it prints stays out of the command's output."""
    sys.path.insert(0, os.getcwd())
    try:
        with redirect_stdout(sys.stderr):
            return app_of(import_app(broker, modules))
    except ConfigurationError:
        raise
    except Exception as error:
        raise CommandError(f"The app could not be imported: {type(error).__name__}: {error}", Exit.USAGE) from None


def known_actor(directory: Directory, name: str) -> str:
    """Gives the actor's fingerprint."""
    actors = directory.actors()
    if name not in actors:
        hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, actors, 1))
        raise CommandError(f"No worker has had an actor named {name!r}.{hint}")
    return actors[name]
