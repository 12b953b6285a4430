"""Decides which calls may write although Redis is full. Only finished jobs free memory, so finishing must go on.

Redis lets a script that begins by deleting write past `maxmemory`. A call that was refused is repeated in that way.
"""

import re

import redis

from ..core.job import current_job
from .link import Link
from .sends import current_send

# How far past `maxmemory` workers may take Redis with data that it did not have before.
_HEADROOM_SHARE, _HEADROOM_BYTES = 0.1, 16 * 2**20


def is_full(error: BaseException) -> bool:
    return isinstance(error, redis.exceptions.OutOfMemoryError) or "OOM command not allowed" in str(error)


def may_add_job(link: Link, *, replaces_one: bool) -> bool:
    """Tells whether a call may give a full Redis a job that it would have to store.

    `replaces_one` means that the worker's jobs come from the same server, so one leaves for each that it adds.
    """
    send = current_send.get()
    if send is None or send.is_by_worker:
        return replaces_one or _has_headroom(link)
    # A job that could not send would only fail and come back. Any other sender gets the error.
    return current_job() is not None and _has_headroom(link)


def _has_headroom(link: Link) -> bool:
    try:
        facts = dict(re.findall(rb"(\w+):(\d+)\r", link.send(("INFO", "memory"))))
    except redis.ResponseError:
        # An ACL may forbid INFO.
        return False
    return int(facts[b"used_memory"]) < int(facts[b"maxmemory"]) * (1 + _HEADROOM_SHARE) + _HEADROOM_BYTES
