"""Tabs share what is read, and a server that is silent hangs no page."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dq_middleware import Control
from dq_middleware.web import readings
from dq_middleware.web.trends import Trends

from ..cli.room import Room, rate
from ..support.polling import wait_until
from ..support.servers import free_port


@pytest.fixture
def control(own_redis):
    room = Room(own_redis)
    for _ in range(3):
        room.present(rate("api", 1))
    return Control(own_redis.url, namespace=room.namespace, broker=own_redis.url)


def test_ten_tabs_ask_redis_what_one_does(serve, own_redis, control, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic() + 1000)
    monkeypatch.setattr(readings, "time", SimpleNamespace(monotonic=lambda: clock.now))
    console = serve(control=control)

    def scripts_run_by(tabs):
        # So late that no earlier result stands in.
        clock.now += 100
        own_redis.client.config_resetstat()
        with ThreadPoolExecutor(tabs) as threads:
            assert all("api" in page.text for page in threads.map(console.get, [""] * tabs))
        return own_redis.client.info("commandstats")["cmdstat_evalsha_ro"]["calls"]

    scripts_run_by(1)
    assert scripts_run_by(10) == scripts_run_by(1) > 0


def test_a_frozen_redis_is_reported_and_the_page_comes_back(serve, own_redis, control):
    console = serve(control=control)
    console.sees("key?name=api", "Waiting 2")
    own_redis.signal(signal.SIGSTOP)
    try:
        wait_until(lambda: console.request("GET", "key?name=api").status == 503, 30)
    finally:
        own_redis.signal(signal.SIGCONT)
    console.sees("key?name=api", "Waiting 2")


def test_servers_that_are_away_are_named_without_their_passwords(serve, own_redis, control):
    address = f"127.0.0.1:{free_port()}"
    console = serve(control=Control(f"redis://:hunter2@{address}"))
    replies = [console.get(path) for path in ("", "key?name=a", "dead", "reset?key=a")] + [console.post("pause?key=a")]
    assert {(each.status, address in each.text, "hunter2" in each.html) for each in replies} == {(503, True, False)}

    console = serve(control=Control(own_redis.url, namespace=control.namespace, broker=f"amqp://a:hunter2@{address}"))
    for page in map(console.get, ("", "actors", "dead")):
        assert (page.status, address in page.text, "hunter2" in page.html) == (200, True, False)


def test_a_slow_read_takes_a_tenth_of_the_time_at_most(monkeypatch):
    clock, began, shared = SimpleNamespace(now=1000), [], readings.Readings()
    monkeypatch.setattr(readings, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def read():
        began.append(clock.now)
        clock.now += 3

    while len(began) < 6:
        if under_way := shared.start("slow", read, fresh_for=2).next:
            under_way.result(30)
        clock.now += 1
    # The first two might have been stalls.
    assert began == [1000, 1005, 1010, 1040, 1070, 1100]


def test_the_pace_of_a_backlog_is_that_of_the_last_minute():
    trends = Trends()
    paces = [
        trends.jobs_per_second(SimpleNamespace(kind="lock", key="door", window=None, waiting=waiting), at)
        for at, waiting in [(0, 100), (2, 90), (10, 80), (70, 140)]
    ]
    assert paces == [None, None, 2, -1]
