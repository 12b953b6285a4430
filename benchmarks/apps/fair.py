"""This library with `FairShare` and the defaults of `setup()`. Jobs that name no tenant are spread over ten tenants."""

import dramatiq

from dq_middleware import ConcurrencyLimit, FairShare, RateLimited, setup

from .probe import HOURLY, NEVER_REACHED, settings, watch, work

broker = setup(**settings())
watch(broker)

one_of_ten = FairShare(lambda job: f"tenant{job.arguments['n'] % 10}")
weighted = FairShare("{tenant}", weight=lambda job: job.arguments["weight"])


def guarded(*layers: object) -> object:
    return dramatiq.actor(max_retries=0, middleware=list(layers))


@guarded(one_of_ten, RateLimited(500, 1))
def busy_limit(n: int) -> None:
    work(n, 0)


@guarded(one_of_ten, RateLimited(NEVER_REACHED, 60))
def never_binds(n: int) -> None:
    pass


@guarded(one_of_ten, RateLimited(NEVER_REACHED, 60))
def fair_at_work(n: int) -> None:
    work(n, 0)


@guarded(FairShare("{tenant}"), RateLimited(200, 1, smooth=True))
def shared(n: int, seconds: float, tenant: str) -> None:
    work(n, seconds)


@guarded(weighted, RateLimited(400, 1, cost=lambda job: job.arguments["cost"]))
def tokens(n: int, seconds: float, tenant: str, weight: int, cost: int) -> None:
    work(n, seconds)


@guarded(weighted)
def unguarded(n: int, seconds: float, tenant: str, weight: int, cost: int) -> None:
    work(n, seconds)


@guarded(FairShare("{tenant}"), ConcurrencyLimit(2, "tenant:{tenant}"), RateLimited(HOURLY, 3600))
def many_tenants(n: int, tenant: int) -> None:
    work(n, 0)


@dramatiq.actor
def plain(n: int) -> None:
    work(n, 0)


@guarded()
def failing(n: int) -> None:
    raise ValueError(f"Job {n} has failed")
