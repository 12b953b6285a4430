"""The scheduler's three invariants: no idle capacity, flat cost and no starvation."""

import random
from collections import Counter
from contextlib import closing

import pytest

from dq_middleware.store.ids import ANY_BROKER, route_id

from .model import ROUTES, SECOND, ClockedStore, lock, rate, slots
from .simulation import Simulation

OTHER_QUEUE = route_id(ANY_BROKER, "other", "third")
ALL_ROUTES = [*ROUTES, OTHER_QUEUE]
FLEETS = {
    "one worker": [(ALL_ROUTES, 3)],
    "a worker for each queue": [(ROUTES, 4), ([OTHER_QUEUE], 1)],
    "a worker that lacks an actor": [(ROUTES[:1], 2), (ALL_ROUTES, 2)],
}


def random_job(chance, has_costs):
    tenant = chance.choice("**abc")
    guards = [
        rate("api", 4, 1),
        rate("api", 9, 3),
        rate("tokens", 6, 1, chance.choice([1, 1, 6]) if has_costs else 1),
        rate(f"tenant:{tenant}", 2, 1),
        slots("db", 2),
        slots(f"tenant:{tenant}", 1),
        lock(f"row:{chance.randrange(3)}"),
        lock(f"job:{chance.random()}"),
    ]
    fields = {
        "tenant": tenant,
        "level": chance.choice([0, 0, 0, -1, 1]),
        "order": chance.choice(["", "", "", "x", "y"]),
        "seconds": chance.choice([0.01, 0.1, 0.7]),
        "script": chance.choices([[], ["snooze"], ["retry"], ["die"], ["retry", "snooze"]], [20, 2, 2, 1, 1])[0].copy(),
    }
    return chance.sample(guards, chance.choice([0, 1, 1, 2, 2, 3])), chance.choice(ALL_ROUTES), fields


@pytest.mark.parametrize("has_costs", [False, True])
@pytest.mark.parametrize("fleet", FLEETS)
def test_no_capacity_is_idle_and_every_job_runs(store_client, examples, fleet, has_costs):
    for seed in range(max(1, examples // 8)):
        chance = random.Random(seed)
        with closing(ClockedStore(store_client, repeats=seed % 4 == 3)) as redis:
            # Small jobs wait behind a big one on purpose.
            world = Simulation(redis, *FLEETS[fleet], checks_idleness=not has_costs)
            for _ in range(20):
                rules, route, fields = random_job(chance, has_costs)
                for _ in range(chance.choice([1, 1, 5])):
                    world.send(rules, route, **fields | {"script": fields["script"].copy()})
                world.run(chance.choice([0, 0, 0.05, 0.6]))
            world.drain()
            assert redis.keys_without_expiry() == [], f"seed {seed}"


def shapes(size):
    """By name, the guards, route and tenant of job number `n`, in backlogs that are `size` wide."""
    api, db = rate("api", 20, 1), slots("db", 3)

    def route(n):
        return route_id(ANY_BROKER, f"queue{n % size % 10}", f"actor{n % size}")

    return {
        "tenants": lambda n: ([api], ROUTES[0], f"t{n % size}"),
        "tenants on two shared limits": lambda n: ([api, db, rate("api", 30, 2)], ROUTES[0], f"t{n % size}"),
        "a limit for each tenant": lambda n: ([slots(f"t{n % size}", 2), api], ROUTES[0], f"t{n % size}"),
        "actors and queues": lambda n: ([api], route(n), "*"),
        "actors on two shared limits": lambda n: ([api, db], route(n), "*"),
        "a lock for each job": lambda n: ([lock(f"job{n}"), api, db], route(n), "*"),
        "a tenant's limit beside a shared one": lambda n: (
            [rate(f"t{n % 2}", 8, 1), db][: 1 + n % 3],
            route(n // 6),
            "*",
        ),
    }


@pytest.mark.parametrize("shape", shapes(1))
def test_the_cost_of_a_job_is_flat(own_redis, shape):
    def commands_per_job(size, backlog):
        jobs = [shapes(size)[shape](n) for n in range(backlog)]
        with closing(ClockedStore(own_redis.client)) as redis:
            world = Simulation(redis, (list({route for _, route, _ in jobs}), 8), checks_idleness=False)
            for rules, route, tenant in jobs:
                world.send(rules, route, tenant=tenant, seconds=0.1)
            world.run(3)
            # The checker's commands do grow with the backlog.
            redis.problems = list
            own_redis.client.config_resetstat()
            before = len(world.started)
            world.run(10)
            return own_redis.client.info("stats")["total_commands_processed"] / (len(world.started) - before)

    assert commands_per_job(400, 2400) <= 1.5 * commands_per_job(20, 400)


@pytest.mark.parametrize(
    "guards", [(lock("a"), lock("b")), (lock("a"), rate("b", 1, 1)), (slots("a", 2), slots("b", 2))]
)
def test_a_job_with_two_keys_is_not_starved_by_jobs_with_one(redis, guards):
    world, both = Simulation(redis, (ROUTES, 8)), None
    for second in range(60):
        for guard, seconds in zip(guards, (1.1, 1.3), strict=True):
            for _ in range(3):
                world.send([guard], seconds=seconds)
            world.run(0.5)
        both = both or (second == 0 and world.send(guards))

    assert both.starts


def test_a_queue_whose_worker_is_often_busy_is_not_starved(redis):
    world = Simulation(redis, (ROUTES, 4), ([OTHER_QUEUE], 1))
    world.send([lock("k")], seconds=0.05)
    rare = world.send([lock("k")], OTHER_QUEUE)
    for _ in range(200):
        world.send([lock("k")], seconds=0.05)
        world.send([], OTHER_QUEUE, level=1, seconds=0.33)
    began = redis.now
    world.run(5)

    assert rare.starts
    assert sum(job.rules != [] for job in world.started) >= 0.85 * (redis.now - began) / SECOND / 0.05


def shares(world, measure, since=0):
    used = Counter()
    for job in world.started[since:]:
        used[job.tenant] += measure(job)
    return {tenant: amount / used.total() for tenant, amount in used.items()}


@pytest.mark.parametrize(
    "others", [[], [slots("own:{}", 6)], [rate("requests", 1000, 1)], [lock("job:{}:{}")]], ids=str
)
def test_shares_of_a_rate_limit_follow_weights_and_costs(redis, others):
    world = Simulation(redis, (ROUTES, 8), checks_idleness=False)
    for tenant, weight, cost, count in (("a", 1, 1, 300), ("b", 3, 5, 160), ("*", 1, 2, 150)):
        for n in range(count):
            own = [guard._replace(key=guard.key.format(tenant, n)) for guard in others]
            world.send([*own, rate("tokens", 50, 1, cost)], ROUTES[n % 2], weight, tenant=tenant)
    world.run(0.5)
    since = len(world.started)
    world.run(15)

    found = shares(world, lambda job: job.rules[-1].cost, since)
    assert found == pytest.approx({"a": 0.2, "b": 0.6, "*": 0.2}, abs=0.02)


@pytest.mark.parametrize("guards", [[], [slots("db", 3)], [lock("k")], [rate("never", 10**6, 1)]], ids=str)
def test_shares_of_threads_slots_and_locks_are_measured_in_running_time(redis, guards):
    world = Simulation(redis, (ROUTES, 4), checks_idleness=False)
    for tenant, weight, seconds, count in (("slow", 1, 0.5, 100), ("quick", 1, 0.05, 500), ("big", 2, 0.2, 300)):
        for _ in range(count):
            world.send(guards, ROUTES[0], weight, tenant=tenant, seconds=seconds)
    world.run(20)

    assert shares(world, lambda job: job.seconds) == pytest.approx({"slow": 0.25, "quick": 0.25, "big": 0.5}, abs=0.03)


@pytest.mark.parametrize("guards", [[], [rate("api", 40, 1)], [slots("db", 2)]], ids=str)
def test_an_idle_tenant_saves_no_credit_and_a_lone_one_runs_up_no_debt(redis, guards):
    world = Simulation(redis, checks_idleness=False)
    world.send(guards, tenant="late", seconds=0.05)
    for _ in range(800):
        world.send(guards, tenant="early", seconds=0.05)
    world.run(5)
    since = len(world.started)
    for _ in range(200):
        world.send(guards, tenant="late", seconds=0.05)
    world.run(2)

    assert shares(world, lambda _: 1, since) == pytest.approx({"early": 0.5, "late": 0.5}, abs=0.04)


def test_shares_hold_beside_a_worker_that_lacks_the_actor(redis):
    world = Simulation(redis, (ROUTES[1:], 1), (ROUTES, 4))
    for tenant in "ab" * 200:
        world.send([], tenant=tenant, seconds=0.2 if tenant == "a" else 0.1)
    world.run(5)

    assert shares(world, lambda job: job.seconds) == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.03)


def test_a_tenant_with_long_jobs_leaves_threads_to_the_others(redis):
    world = Simulation(redis, checks_idleness=False)
    for _ in range(700):
        world.send([], tenant="long", seconds=600)
        world.send([], tenant="short", seconds=0.1)
    world.run(30)

    assert sum(job.tenant == "long" for job in world.started) == 2
