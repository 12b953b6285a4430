"""One app that uses every script and every kind of timeout, and what it must do wherever it is deployed."""

import re
import time
from urllib.request import urlopen

from tests.support.history import most_at_once

SOURCE = """
    LOCK = WithoutOverlapping("stock:{shop}", on_blocked="wait")

    @actor(middleware=[LOCK, Timeout(100)])
    def holder(shop):
        with running(name="locked", index=-1):
            wait_for_gate("holder")

    @actor(middleware=[LOCK, ThrottlesExceptions(), ConcurrencyLimit(2), Timeout(100)], max_retries=0, throws=KeyError)
    def locked(shop, index):
        with running(name="locked", index=index):
            if index == 2:
                raise KeyError("goes to the dead letters")

    @actor(middleware=[RateLimited(3, 0.3)], max_retries=0)
    def limited():
        note("limited")

    TOKENS, SLOT = RateLimited(10, 0.3, "tokens", cost=4, adaptive=True), ConcurrencyLimit(1, "slot")

    @actor(middleware=[TOKENS], max_retries=0)
    def metered(index):
        with SLOT.acquire(), TOKENS.acquire() as permit:
            time.sleep(0.02)
            permit.report_cost(5)
        current_job().report_cost(1)
        if index == 0 and not os.path.exists("refused"):
            open("refused", "w").close()
            raise RetryAfter(0.1)
        note("metered")

    def decided(job, next):
        next(job)
        note("decided")

    @actor(middleware=[decided, RateLimited(3, 3600, on_blocked="skip")], max_retries=0)
    def rationed():
        note("rationed")

    @actor(middleware=[Deduplicate(), Debounce(0.1), Timeout(100)])
    async def once():
        note("once")
        if not os.path.exists("snoozed"):
            open("snoozed", "w").close()
            raise RetryAfter(0.1)

    @actor
    def failed(message, error):
        note("failure", name=message["actor_name"], type=error["type"])

    def endless():
        while True:
            time.sleep(0.01)

    for isolation in ("thread", "none", "process"):
        middleware = [UniqueJob(), Timeout(0.3, isolation=isolation)]
        actor(endless, actor_name=isolation, middleware=middleware, max_retries=0, on_failure="failed", throws=OSError)
"""


def run(site, setup="broker = setup()", flags=(), shop="Zürich", **start):
    app = site.load(SOURCE, setup)
    for _ in range(2):
        app.once.send()
    worker = site.start(*flags, **{"processes": 1} | start)

    app.holder.send(shop)
    site.wait_for("start")
    site.wait_for("once", 2)
    for index in range(5):
        app.locked.send(shop, index)
    site.wait_until(lambda: _gauge(worker, "dq_waiting_jobs") == 5)
    before_sending = time.monotonic()
    for _ in range(8):
        app.limited.send()
    for _ in range(8):
        app.rationed.send()
    for isolation in ("thread", "none", "process"):
        app.broker.get_actor(isolation).send()
    site.open_gate("holder")
    for index in range(3):
        app.metered.send(index)

    site.wait_for("end", 6)
    limited, failures = site.wait_for("limited", 8), site.wait_for("failure", 3)
    site.wait_for("decided", 8)
    site.wait_for("metered", 3)
    site.wait_until(lambda: len(site.dead_letters()) == 4)
    site.wait_until_clean()
    assert worker.stop() == 0

    assert [entry.index for entry in site.history("start")] == [-1, 0, 1, 2, 3, 4]
    assert most_at_once(site.history(name="locked")) == 1
    # From the send and not from another start, since a busy machine can only make a job later.
    waits = [entry.at - before_sending for entry in limited]
    assert all(wait >= place // 3 * 0.3 for place, wait in enumerate(waits)), waits
    assert [len(site.history(event)) for event in ("limited", "rationed", "once")] == [8, 3, 2]
    assert [failure.type for failure in failures] == ["JobTimeoutError"] * 3
    assert not re.search(r"\[(ERROR|CRITICAL)\]|Traceback", site.logs()), site.logs()


def _gauge(worker, name):
    with urlopen(f"http://127.0.0.1:{worker.metrics_port}/metrics", timeout=30) as page:
        return sum(map(float, re.findall(rf"^{name}\b.* (\S+)$", page.read().decode(), re.MULTILINE)))
