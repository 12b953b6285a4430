"""This library with the defaults of `setup()`, which turn its metrics on."""

import asyncio
import re
import socket
import time

import dramatiq

from dq_middleware import (
    ConcurrencyLimit,
    Deduplicate,
    RateLimited,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    WithoutOverlapping,
    setup,
)

from .probe import HOURLY, NEVER_REACHED, record, settings, timed, watch, work

broker = setup(**settings())
watch(broker)


def guarded(*layers: object) -> object:
    return dramatiq.actor(max_retries=0, middleware=list(layers))


@guarded(RateLimited(100, 1))
def rate(n: int, seconds: float = 0) -> None:
    work(n, seconds)


@guarded(RateLimited(500, 1))
def busy_limit(n: int) -> None:
    work(n, 0)


@guarded(RateLimited(NEVER_REACHED, 60, "customer:{n}"))
def by_customer(n: int) -> None:
    pass


@guarded(RateLimited(NEVER_REACHED, 60))
def never_binds(n: int) -> None:
    pass


@guarded(RateLimited(NEVER_REACHED, 60))
def limited_at_work(n: int) -> None:
    work(n, 0)


@guarded(WithoutOverlapping("one", on_blocked="wait"))
def lock(n: int, seconds: float) -> None:
    work(n, seconds)


@guarded(ConcurrencyLimit(3))
def slots(n: int, seconds: float) -> None:
    work(n, seconds)


@guarded(RateLimited(1, 0.7))
def sparse(n: int) -> None:
    record("sparse", n)


@dramatiq.actor
def plain(n: int, seconds: float = 0) -> None:
    work(n, seconds)


@guarded(RateLimited(HOURLY, 3600, key="tenant:{tenant}"))
def one_key(n: int, tenant: int = 0) -> None:
    work(n, 0)


@guarded(RateLimited(1, 3600, key="user:{n}"))
def many_keys(n: int) -> None:
    work(n, 0)


@guarded(RateLimited(1_000_000, 86400))
def daily(n: int) -> None:
    pass


@dramatiq.actor
def empty(n: int) -> None:
    pass


@guarded(
    RateLimited(NEVER_REACHED, 60),
    UniqueJob("unique:{n}"),
    WithoutOverlapping("alone:{n}"),
    ThrottlesExceptions(),
    Timeout(60),
)
def five_layers(n: int) -> None:
    pass


@guarded(*five_layers.options["middleware"])
def five_layers_at_work(n: int, seconds: float) -> None:
    work(n, seconds)


@guarded(Deduplicate())
def deduplicated(n: int) -> None:
    pass


@timed
@guarded(UniqueJob(), RateLimited(NEVER_REACHED, 60))
def uncontended(n: int) -> None:
    pass


@timed
@guarded(RateLimited(NEVER_REACHED, 60))
def rate_alone(n: int) -> None:
    pass


@timed
@guarded(*five_layers.options["middleware"], ConcurrencyLimit(9))
def six_layers(n: int) -> None:
    pass


@timed
@guarded(Timeout(60, isolation="process"))
def in_child(n: int) -> None:
    pass


@guarded(Timeout(0.5))
def busy_loop(n: int) -> None:
    record("starts", n)
    while True:
        pass


@guarded(Timeout(0.5))
def long_sleep(n: int) -> None:
    record("starts", n)
    time.sleep(60)


@guarded(Timeout(0.5))
def silent_socket(n: int) -> None:
    record("starts", n)
    ours, _theirs = socket.socketpair()
    ours.recv(1)


@guarded(Timeout(0.5))
async def coroutine(n: int) -> None:
    record("starts", n)
    await asyncio.sleep(60)


@guarded(Timeout(0.5, isolation="process"))
def regex(n: int) -> None:
    record("starts", n)
    re.match(r"(a+)+$", "a" * 64 + "b")


@guarded()
def failing(n: int) -> None:
    raise ValueError(f"Job {n} has failed")
