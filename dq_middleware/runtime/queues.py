"""Lets the broker's `join` and `flush` see the jobs that have left it to wait."""

import time
from collections.abc import Callable
from typing import Any

from dramatiq.brokers.stub import StubBroker
from dramatiq.common import q_name

from ..errors import InvalidJobError
from ..job import Job
from ..rules import DEBOUNCE
from ..store.directory import Directory
from ..store.operations import settlement
from ..store.paging import batches
from ..store.waiting import discard_queue, has_jobs
from . import internals
from .announcing import key_release
from .app import App

_POLL_SECONDS = 0.05
_KEYS_A_CALL = 50


def join(app: App, join_broker: Callable[..., None], queue_name: str, *args: Any, **options: Any) -> None:
    # The stub broker counts waiting jobs itself.
    if app.connection is None or isinstance(app.broker, StubBroker):
        return join_broker(queue_name, *args, **options)

    timeout, began = options.get("timeout"), time.monotonic()
    while True:
        # Jobs move both ways between the two, so the room must be empty before and after the broker is.
        was_empty = not has_jobs(Directory(app.connection), queue_name)
        if timeout:
            # The broker takes 0 for no timeout, and raises its own error once a negative one has passed.
            options["timeout"] = timeout - (time.monotonic() - began) * 1000 or -1
        join_broker(queue_name, *args, **options)
        if was_empty and not has_jobs(Directory(app.connection), queue_name):
            return None
        time.sleep(_POLL_SECONDS)


def flush(app: App, flush_broker: Callable[[str], None], queue_name: str) -> None:
    if app.connection is None:
        return flush_broker(queue_name)

    has_keys = any(plan.sender_guards for plan in list(app.plans.values()))
    messages = internals.messages_to_flush(app.broker, queue_name) if has_keys else ()
    settlements = [each for message in messages for each in key_release(message) + _ticket_release(app, message)]
    flush_broker(queue_name)
    for batch in batches(settlements, _KEYS_A_CALL):
        app.store.release(batch, "", 0)
    if queue_name == q_name(queue_name):
        internals.count_on_stub(app.broker, queue_name, -discard_queue(Directory(app.connection), queue_name))
    return None


def _ticket_release(app: App, message: Any) -> list[str]:
    plan = app.plans.get(message.actor_name)
    try:
        guards = [guard for guard in plan.sender_guards if guard.rule.kind == DEBOUNCE] if plan else []
        return [settlement(guard.rule_for(Job(message, plan.bind))[1], "ended") for guard in guards if plan]
    except InvalidJobError:
        # It could not be given a ticket either.
        return []
