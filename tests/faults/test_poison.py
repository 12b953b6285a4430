"""A job that kills its worker holds up no other, and only its own deaths count against it."""

import json

import pytest

APP = """
    broker.heartbeat_timeout = 2000

    def work(n, gate=None):
        note("start", n=n)
        if gate:
            wait_for_gate(gate)
        if n == "poison":
            os.kill(os.getpid(), 9)
        note("done", n=n)

    locked = actor(work, actor_name="locked", middleware=[UniqueJob("k", on_blocked="wait")])
    fair = actor(work, actor_name="fair", middleware=[FairShare("t")], max_retries=0)
    unopposed = actor(work, actor_name="unopposed", middleware=[RateLimited(1000, 1)], retry_when=lambda *_: True)
"""


def keep_a_worker_until(site, condition):
    def check():
        if not site.workers or site.workers[-1].process.poll() is not None:
            site.start(processes=1, wait=False)
        return condition()

    site.wait_until(check, 120)


@pytest.mark.timeout(200)
@pytest.mark.parametrize("name", ["locked", "unopposed"])
def test_a_poison_job_is_dead_lettered_and_its_neighbours_are_not(site, name):
    app = site.load(APP, "broker = setup(lease=1, max_crashes=2)")
    app.fair.send("neighbour", "end")
    keep_a_worker_until(site, lambda: site.history("start"))
    for n in ("poison", *range(5)):
        getattr(app, name).send(n)
    keep_a_worker_until(site, site.dead_letters)
    site.open_gate("end")
    keep_a_worker_until(site, lambda: {entry.n for entry in site.history("done")} == {"neighbour", *range(5)})

    (letter,) = map(json.loads, site.dead_letters())
    assert letter["args"] == ["poison"]
    assert "crashed its process 2 times, which is max_crashes" in letter["options"]["traceback"]
    # Once as the broker's message, twice as the waiting room's, and twice in a child.
    assert len(site.history("start", n="poison")) <= 5
    site.wait_until_clean()


@pytest.mark.timeout(200)
def test_evictions_count_against_no_job(redis_site):
    site = redis_site
    site.load(APP, "broker = setup(lease=1, max_crashes=1)").fair.send("evicted", "end")
    for count in range(1, 5):
        worker = site.start(processes=1)
        site.wait_for("start", count)
        worker.kill()
    site.open_gate("end")
    site.start(processes=1)

    site.wait_for("done")
    assert site.dead_letters() == []


def test_with_no_max_crashes_the_job_goes_on_and_the_worker_survives(redis_site):
    site = redis_site
    site.load(APP, "broker = setup(lease=1, max_crashes=None)").fair.send("poison")
    keep_a_worker_until(site, lambda: len(site.history("start")) >= 7)

    assert (len(site.workers), site.dead_letters()) == (3, [])
