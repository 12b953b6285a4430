"""`dqm check`, in a process of its own since it imports an app."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from ..support.servers import RedisServer, free_port
from ..support.site import ROOT

HEAD = "import dramatiq\nfrom dq_middleware import *\nfrom datetime import timedelta\nsetup()\nprint('hello')\n"


@pytest.fixture
def check(tmp_path):
    def run(source, *arguments, code, url=None, command=("check", "shop")):
        (tmp_path / "shop.py").write_text(HEAD + textwrap.dedent(source))
        env = os.environ | {
            "DQ_BROKER_URL": url or f"redis://:hunter2@127.0.0.1:{free_port()}",
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-P", "-m", "dq_middleware", *command, *arguments]
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran

    return run


def actors(**layers):
    return "".join(f"@dramatiq.actor(middleware={each})\ndef {name}(a=1, b=2): ...\n" for name, each in layers.items())


def test_it_lists_every_layer_as_written(check):
    layers = [
        "Skip(when=False)",
        "Deduplicate(until='start')",
        "Debounce(seconds=5, max_wait=timedelta(seconds=60))",
        "Timeout(seconds=300, isolation='process')",
        "WithoutOverlapping(key='import:{a}', on_blocked='wait')",
        "ConcurrencyLimit(max=3)",
        "ThrottlesExceptions(when=(OSError, KeyError))",
        "RateLimited(max=5, window=60, cost=len, smooth=True)",
        "audit",
    ]
    source = "def audit(job, next): ...\n" + actors(full=f"[{', '.join(layers)}]", built="lambda job: []", bare="[]")
    text = check(source, "--offline", code=0).stdout
    assert "\n  ".join(["full (queue default)", *layers]) in text
    assert "built (queue default)\n  layers built for each job" in text
    assert "3 actors, 0 warnings." in text


def test_it_warns_of_traps_in_layers_and_of_nothing_else(check):
    source = actors(
        short="[Timeout(600), WithoutOverlapping('x', 300)]",
        limited="[WithoutOverlapping('x', 5)], time_limit=6000",
        endless="[Timeout(600), WithoutOverlapping('x', None), UniqueJob()]",
        default="[Deduplicate(), Timeout(600), WithoutOverlapping('x')]",
        cut="[Timeout(60)], time_limit=5000",
        five="[RateLimited(5, 60, 'api:{a}'), RateLimited(50, 3600, 'api:{a}'), ConcurrencyLimit(2)]",
        six="[RateLimited(6, 60, 'api:{b}'), RateLimited(50, 3600, 'api:{b}'), ConcurrencyLimit(3)]",
        named="[ConcurrencyLimit(9, 'six'), RateLimited(7, 60, 'other:{a}'), ThrottlesExceptions(key='t')]",
        slow="[ThrottlesExceptions(decay_minutes=1, key='t')]",
        learning="[RateLimited(5, 60, 'model', adaptive=True)]",
        fixed="[RateLimited(5, 60, 'model')]",
        edits="[Debounce(seconds=5)]",
        others="[Debounce(seconds=9, key='edits')]",
    )
    report = json.loads(check(source, "--offline", "--json", code=1).stdout)
    names = [actor["actor"] for actor in report["actors"]]
    found = [(each["code"], [name for name in names if f"{name} " in each["text"]]) for each in report["warnings"]]
    assert sorted(found) == [
        ("key-conflict", ["five", "six"]),
        ("key-conflict", ["fixed", "learning"]),
        ("key-conflict", ["named", "six"]),
        ("key-conflict", ["named", "slow"]),
        ("release-after", ["limited"]),
        ("release-after", ["short"]),
        ("time-limit", ["cut"]),
    ]


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        (["--appendonly", "yes", "--maxmemory-policy", "allkeys-lru"], []),
        (["--maxmemory", "99mb", "--maxmemory-policy", "volatile-lru"], ["redis-evicts"]),
        (["--user", "default", "on", "nopass", "~*", "+@all", "-info"], ["redis-unknown"]),
    ],
)
def test_it_warns_of_a_redis_that_can_lose_data(check, tmp_path, options, codes):
    with RedisServer(tmp_path / "redis", *options) as server:
        report = json.loads(check("", "--json", url=server.url, code=int(bool(codes))).stdout)
        assert [warning["code"] for warning in report["warnings"]] == codes
        assert server.client.keys() == []


def test_layers_are_still_listed_when_redis_is_unreachable(check):
    ran = check(actors(job="[UniqueJob()]"), code=3)
    assert "UniqueJob()" in ran.stdout
    assert "Redis at 127.0.0.1" in ran.stderr
    assert "hunter2" not in ran.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [(actors(job="[RateLimited(0, 1)]"), "Actor 'job', layer RateLimited: max"), ("import gone", "named 'gone'")],
)
def test_an_app_that_does_not_import_gives_the_cause(check, source, cause):
    assert cause in check(source, code=2).stderr


def test_an_app_lends_its_cluster_client_to_the_other_commands(check, tmp_path):
    with RedisServer(tmp_path / "redis", "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        server.client.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        server.wait_until_ready(
            lambda: "ok" in str(server.client.execute_command("CLUSTER INFO")).split("cluster_slots")[0]
        )
        source = f"""
            import redis
            from dramatiq.brokers.stub import StubBroker
            from tests.cli.room import Room, rate

            class server: client, url = redis.RedisCluster("127.0.0.1", {server.port}), ""
            room = Room(server)
            room.present(rate("api", 5))
            broker = StubBroker()
            broker.add_middleware(JobMiddleware(server.client, namespace=room.namespace))
        """
        status = json.loads(check(source, command=("--app", "shop:broker", "status", "--json"), code=0).stdout)
    assert [(limit["key"], limit["used"]) for limit in status["limits"]] == [("api", 1)]
