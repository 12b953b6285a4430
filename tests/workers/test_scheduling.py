"""Fairness, priority and order on real workers, on every broker."""

import itertools
import json
from collections import Counter

import pytest
from dramatiq import Message

from dq_middleware import WaitingLimitError

from ..support.history import most_at_once

pytestmark = pytest.mark.on_a_third_party_broker

APP = """
    def work(tenant, n=0, seconds=0, weight=1, cost=1):
        note("start", tenant=tenant, n=n, cost=cost)
        began = time.monotonic()
        time.sleep(seconds)
        note("end", tenant=tenant, seconds=time.monotonic() - began)

    fair = FairShare("{tenant}", weight=lambda job: job.arguments["weight"])
    tokens = RateLimited(200, 1, "tokens", cost=lambda job: job.arguments["cost"])
    limited = actor(work, actor_name="limited", middleware=[fair, tokens])
    unguarded = actor(work, actor_name="unguarded", middleware=[fair])
    slow_limit = RateLimited(10, 1, "slow", smooth=True)
    bulk = actor(work, actor_name="bulk", middleware=[slow_limit])
    urgent = actor(work, actor_name="urgent", middleware=[Priority(-1), slow_limit])
"""


def shares(entries, measure):
    used = Counter()
    for entry in entries:
        used[entry.tenant] += getattr(entry, measure)
    return {tenant: amount / used.total() for tenant, amount in used.items()}


@pytest.mark.parametrize("name", ["limited", "unguarded"])
def test_a_new_tenant_passes_a_backlog_that_was_sent_before_any_worker_ran(site, name):
    actor = getattr(site.load(APP), name)
    for n in range(3000):
        actor.send("big", n, 0.05)
    assert site.waiting() == 3000
    site.start()
    site.wait_for("start", 20)
    actor.send("small")
    before = len(site.history("start"))

    (small,) = site.wait_for("start", tenant="small")
    # Each of the 16 threads may have claimed a job already.
    assert sum(start.at < small.at for start in site.history("start")) <= before + 32


def test_shares_follow_weights_and_costs(site):
    app = site.load(APP)
    for tenant, weight, cost, count in (("a", 1, 1, 400), ("b", 3, 4, 300), ("c", 1, 2, 200)):
        for _ in range(count):
            app.limited.send(tenant, weight=weight, cost=cost)
    site.start()
    starts = site.wait_for("start", 600)

    # In the first window the limit has room for all, so the threads decide.
    assert shares(starts[120:600], "cost") == pytest.approx({"a": 0.2, "b": 0.6, "c": 0.2}, abs=0.03)


def test_with_no_guard_tenants_share_the_threads_time(site):
    app = site.load(APP)
    for tenant, seconds, count in (("slow", 0.5, 200), ("quick", 0.05, 2000)):
        for _ in range(count):
            app.unguarded.send(tenant, seconds=seconds)
    site.start()

    assert shares(site.wait_for("end", 1000), "seconds") == pytest.approx({"slow": 0.5, "quick": 0.5}, abs=0.06)


def test_an_urgent_job_passes_those_that_wait_for_a_shared_limit(site):
    app = site.load(APP)
    for n in range(200):
        app.bulk.send("bulk", n)
    site.start()
    site.wait_until(lambda: site.waiting() > 150)
    app.urgent.send("urgent")
    before = len(site.history("start"))

    (urgent,) = site.wait_for("start", tenant="urgent")
    assert sum(start.at < urgent.at for start in site.history("start")) <= before + 1


def test_a_job_that_is_sent_by_name_joins_on_arrival(site):
    app = site.load(APP)
    for n, tenant in enumerate(["big"] * 40 + ["small"]):
        by_name = Message(site.queue, "limited", (tenant, n), {"cost": 100}, {})
        type(app.broker).enqueue(app.broker, by_name)
    site.start()

    site.wait_for("start", tenant="small")
    assert len(site.history("start")) < 12


ORDERED = """
    from pathlib import Path

    def is_first(name):
        try:
            Path(os.environ["TEST_HISTORY"]).with_name(name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def deliver(key, n, twist=None):
        note("start", key=key, n=n)
        time.sleep(0.005)
        if twist and is_first(f"{key}-{n}"):
            if twist == "kill":
                os.killpg(0, 9)
            raise {"fail": KeyError(n), "snooze": Snooze(0.2), "retry_after": RetryAfter(0.05)}[twist]
        note("done", key=key, n=n)

    layers = [InOrder("hook:{key}"), RateLimited(LIMIT, 1, "egress")]
    options = {"middleware": layers, "min_backoff": 50, "max_backoff": 300}
    actors = [actor(deliver, actor_name=name, **options) for name in ("first", "second")]
"""


@pytest.mark.timeout(300)
def test_a_hundred_keys_stay_in_order_through_failures_snoozes_kills_and_deploys(site):
    app = site.load(ORDERED.replace("LIMIT", "150"), "broker = setup(lease=2)")
    twists = itertools.cycle([None, "fail", None, None, "snooze", None, None, None, "retry_after", *[None] * 8])
    for n, key in itertools.product(range(10), range(100)):
        app.actors[(n + key) % 2].send(key, n, "kill" if (n, key) in ((2, 7), (5, 50)) else next(twists))
    workers, has_deployed = [site.start(processes=1, wait=False) for _ in range(2)], False

    def is_done():
        nonlocal has_deployed
        done = {(entry.key, entry.n) for entry in site.history("done")}
        if len(done) > 300 and not has_deployed:
            has_deployed = site.load(ORDERED.replace("LIMIT", "300"), "broker = setup(lease=2)")
            for worker in workers:
                worker.process.terminate()
        for place, worker in enumerate(workers):
            if worker.process.poll() is not None:
                workers[place] = site.start(processes=1, wait=False)
        return len(done) == 1000

    site.wait_until(is_done, 200)
    done = dict.fromkeys(range(100), -1)
    for entry in site.history():
        # A job that had ended may be repeated after a kill, but never once its successor has started.
        assert entry.n - done[entry.key] in (0, 1), entry
        done[entry.key] = entry.n if entry.event == "done" else entry.n - 1
    assert sum(worker.process.returncode == -9 for worker in site.workers) == 2
    site.wait_until_clean()


HELD = """
    @actor(middleware=[InOrder("hook", on_dead="hold")], max_retries=0)
    def deliver(n):
        note("start", n=n)
        assert n > 0

    @actor(middleware=[InOrder("slow"), Timeout(1)], max_retries=0)
    def slow(n):
        with running(n=n):
            time.sleep(2)

    @actor(middleware=[InOrder("aged", on_dead="hold")])
    def aged(n):
        note("start", n=n)
        wait_for_gate("open")
"""


def test_a_dead_letter_holds_its_key_until_it_is_resumed(site):
    app = site.load(HELD)
    dead, behind = app.deliver.send(0), app.deliver.send(1)
    site.start(processes=1)

    site.wait_until(lambda: "held" in site.dqm("status"))
    (limit,) = json.loads(site.dqm("status", "hook", "--json"))["limits"]
    assert (limit["kind"], limit["waiting"], limit["holders"][0]["message_id"]) == ("order", 1, dead.message_id)
    assert dead.message_id in site.dqm("why", behind.message_id)
    assert len(site.history("start")) == 1
    site.dqm("end-hold", "hook", "--yes")
    site.wait_for("start", n=1)
    site.wait_until_clean()


def test_the_next_job_waits_for_one_that_has_timed_out_and_still_runs(redis_site):
    app = redis_site.load(HELD)
    app.slow.send(0), app.slow.send(1)
    redis_site.start(processes=1)
    redis_site.wait_for("end", 2)

    assert [entry.event for entry in redis_site.history()] == ["start", "end", "start", "end"]


def test_a_cancelled_or_expired_job_lets_the_next_one_go(site):
    app = site.load(HELD)
    messages = [app.aged.send_with_options(args=[n], max_age=3000 if n == 1 else None) for n in range(4)]
    site.start(processes=1)
    site.dqm("waiting", "cancel", messages[2].message_id, "--yes")
    site.wait_until(lambda: site.waiting() == 1)
    site.open_gate("open")

    assert [start.n for start in site.wait_for("start", 2)] == [0, 3]
    site.wait_until_clean()


def test_max_waiting_counts_for_each_tenant(redis_site):
    app = redis_site.load(APP, "broker = setup(max_waiting=3)")
    for tenant in "aaab":
        app.limited.send(tenant)

    with pytest.raises(WaitingLimitError):
        app.unguarded.send("a")


DEPLOYED = """
    def key(job):
        return KEY

    @actor(middleware=LAYERS)
    def export(n):
        note("start", n=n)

    class Seen(dramatiq.Middleware):
        def before_process_message(self, broker, message):
            note("delivered")

    broker.add_middleware(Seen())
"""


@pytest.mark.parametrize("layers", ["[RateLimited(1, 3600, key)]", "lambda job: [RateLimited(1, 3600, key(job))]"])
def test_only_a_deploy_that_changes_a_function_has_waiting_jobs_judged_again(redis_site, layers):
    site, source = redis_site, DEPLOYED.replace("LAYERS", layers)
    app = site.load(source.replace("KEY", "f'key{job.arguments[\"n\"] % 2}'"))
    worker = site.start(processes=1)
    for n in range(6):
        app.export.send(n)
        site.wait_for("start", min(n + 1, 2))
    site.wait_until(lambda: site.waiting() == 4)
    other = site.start(processes=1)
    assert (worker.stop(), other.stop(), len(site.history("delivered"))) == (0, 0, 6)

    # The first job of each line keeps its key.
    site.load(source.replace("KEY", "'key' + '010145'[job.arguments['n']]"))
    site.start(processes=1)
    assert {start.n for start in site.wait_for("start", 4)} >= {4, 5}


def test_the_workers_limit_wins_over_the_senders(redis_site):
    source = DEPLOYED.replace("KEY", "'k'").replace("LAYERS", "[FairShare('t'), RateLimited(MOST, 3600, 'k')]")
    site = redis_site
    for senders, workers, expected in [("1", "4", (4, 1)), ("100", "6", (6, 4))]:
        app = site.load(source.replace("MOST", senders))
        for n in range(5):
            app.export.send(n)
        site.load(source.replace("MOST", workers))
        worker = site.start(processes=1)
        site.wait_until(lambda expected=expected: (len(site.history("start")), site.waiting()) == expected)
        assert worker.stop() == 0


def test_dqm_explains_tenants_and_priority(redis_site):
    site = redis_site
    app = site.load(
        APP
        + """
    layers = [fair, Priority(lambda job: job.arguments["n"]), RateLimited(1, 3600)]
    hourly = actor(work, actor_name="hourly", middleware=layers)
    """
    )
    site.start(processes=1)
    app.hourly.send("first")
    site.wait_for("start")
    sent = [app.hourly.send(tenant, weight=weight) for tenant, weight in [("a", 1), ("a", 1), ("b", 3)]]
    bulk = app.hourly.send("a", 5)
    site.wait_until(lambda: "number 4 in line" in site.dqm("why", bulk.message_id))

    (limit,) = json.loads(site.dqm("status", "hourly", "--json"))["limits"]
    assert [tuple(tenant.values()) for tenant in limit["tenants"]] == [
        ("a", 1, 0, 2, 0.25, None, None), ("b", 3, 0, 1, 0.75, None, None), ("a", 1, 5, 1, 0, None, None),
    ]  # fmt: skip
    assert "75%" in site.dqm("status", "hourly")
    assert "tenant a gets 25% of the limit" in site.dqm("why", sent[1].message_id)
    assert "priority is 5, and 3 jobs with a lower level" in site.dqm("why", bulk.message_id)


BRIEF = """
    @actor(middleware=[UniqueJob("k", on_blocked="wait"), Timeout(0.3)], max_retries=0, throws=TimeoutError)
    def brief(n):
        with running(n=n, fence=current_job().fence):
            UniqueJob("inner").handle(current_job(), lambda job: None)
            time.sleep({60: 0.28, 90: 0.6}.get(n, 0.008))
"""


def test_a_lock_that_goes_straight_from_job_to_job_has_one_holder_and_keeps_its_order(redis_site):
    site = redis_site
    app = site.load(BRIEF)
    site.start()
    site.dqm("pause", "--key", "k")
    for n in range(150):
        app.brief.send(n)
    site.wait_until(lambda: site.waiting() == 150)
    site.dqm("resume", "--key", "k")
    site.wait_for("end", 150)
    site.wait_until_clean()

    starts = site.history("start")
    assert most_at_once(site.history()) == 1
    assert [start.n for start in starts] == [*range(150)]
    assert all(one.fence < other.fence for one, other in itertools.pairwise(starts))
