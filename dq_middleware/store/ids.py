"""Ids for jobs, brokers, queues and actors. They are short because Redis stores them for each waiting job."""

import hashlib
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORT_UUID = re.compile(r"[\w-]{22}", re.ASCII)

#: The broker of a job that the workers of any app may run.
ANY_BROKER = "...."
#: The route of a caller of `acquire` that is outside any job.
NO_ROUTE = "." * 18


class RouteIds(NamedTuple):
    """The parts of a route. ids.lua has the same lengths."""

    broker: str
    queue: str
    actor: str


def _digest(name: str, length: int) -> str:
    return urlsafe_b64encode(hashlib.blake2b(name.encode(errors="surrogatepass")).digest())[:length].decode()


def broker_id(address: str) -> str:
    return _digest(address, 4)


def queue_id(name: str) -> str:
    return _digest(name, 8)


def actor_id(name: str) -> str:
    return _digest(name, 6)


def version_id(codes: Iterable[str]) -> str:
    return _digest(" ".join(sorted(codes)), 12)


@lru_cache(maxsize=4096)
def route_id(broker: str, queue: str, actor: str) -> str:
    """Returns the id of a route, which is one actor on one queue of one broker. `broker` is an id already."""
    return broker + queue_id(queue) + actor_id(actor)


def split_route(route: str) -> RouteIds:
    return RouteIds(route[:4], route[4:12], route[12:])


def job_id(message_id: str) -> str:
    text = str(message_id)
    if _UUID.fullmatch(text):
        return urlsafe_b64encode(bytes.fromhex(text.replace("-", "")))[:22].decode()
    quoted = quote(text, safe="", errors="surrogatepass")
    return "." + (quoted if len(quoted) <= 200 else _digest(text, 40))


def message_id_of(job: str) -> str:
    """Reverses `job_id`.

    If a message is sent again while it is in the waiting room, the second job has `+SENT` after its id, which is
    dropped here.
    """
    job = job.partition("+")[0]
    if job.startswith("."):
        return unquote(job[1:], errors="surrogatepass")
    if not _SHORT_UUID.fullmatch(job):
        return job
    digits = urlsafe_b64decode(job + "==").hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
