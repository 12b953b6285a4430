"""Keeps the barrier of a Dramatiq group from expiring while the group's jobs wait.

Dramatiq counts a group's jobs down in a key that expires `barrier_ttl` after the latest job ended. It takes a missing
key to mean that all jobs have ended. A second key records that a job has waited, so that every later job extends the
barrier again.
"""

from collections.abc import Collection
from typing import Any

from dramatiq import Broker, Message
from dramatiq.middleware import GroupCallbacks

from ..core.logs import logger

_GROUP, _CALLBACKS = "group_completion_uuid", "group_completion_callbacks"
_YEAR_IN_MILLISECONDS = 365 * 86400 * 1000


def keep_barrier(broker: Broker, message: Message[Any], *, is_waiting: bool, sent_ids: Collection[str]) -> None:
    """Extends the barrier of the message's group, if needed.

    Call it after Dramatiq's hooks. `sent_ids` are the ids of the messages that those hooks sent.
    """
    options = message.options
    # A pipeline counts for its group in its last step.
    while _GROUP not in options and options.get("pipe_target"):
        options = options["pipe_target"]["options"]
    if not (options.get(_GROUP) and options.get(_CALLBACKS)):
        return
    is_complete = any(callback["message_id"] in sent_ids for callback in options[_CALLBACKS])
    for middleware in broker.middleware:
        if isinstance(middleware, GroupCallbacks):
            try:
                _set_lifetime(middleware, options[_GROUP], is_waiting, is_complete)
            except Exception as error:
                logger.warning("The group of job %r may expire while its jobs wait: %r", message.message_id, error)


def _set_lifetime(middleware: Any, barrier: str, is_waiting: bool, is_complete: bool) -> None:
    backend, has_waited = middleware.rate_limiter_backend, f"{barrier}@waited"
    ttl = middleware.barrier_ttl + (0 if is_complete else _YEAR_IN_MILLISECONDS)
    if is_waiting:
        backend.add(has_waited, 1, ttl)
    # Subtracting 0 from a key only sets its expiry. A complete group's flag goes down to 0, and then counts as absent.
    amount, minimum = (1, 0) if is_complete else (0, 1)
    if backend.decr(has_waited, amount, minimum, ttl):
        backend.decr(barrier, 0, 1, ttl)
        # The last job may have completed the group meanwhile, and the line above would have undone its short expiry.
        if not is_complete and not backend.decr(has_waited, 0, 1, ttl):
            backend.decr(barrier, 0, 1, middleware.barrier_ttl)
