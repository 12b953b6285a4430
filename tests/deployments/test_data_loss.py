"""A worker refuses a Redis that would lose waiting jobs or locks, and `dqm check` names the same causes."""

import json
import subprocess
import sys

import dramatiq
import pytest
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker

from dq_middleware import ConfigurationError, JobMiddleware
from tests.support.polling import wait_until
from tests.support.servers import RedisServer, free_port
from tests.support.site import Site

EVICTS = ("--maxmemory", "99mb", "--maxmemory-policy", "volatile-lru")
KEEPS = ("--appendonly", "yes")


@pytest.fixture(autouse=True)
def _checked(_no_settings_from_outside, monkeypatch):
    monkeypatch.delenv("DQ_ALLOW_DATA_LOSS")


def refusal(url, broker_url=None, **options):
    """Why a worker does not start, or "" if it does."""
    broker = RedisBroker(url=broker_url) if broker_url else StubBroker()
    broker.add_middleware(JobMiddleware(url, **options))
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
    try:
        worker.start()
    except ConfigurationError as error:
        return str(error)
    worker.stop()
    return ""


@pytest.mark.parametrize(
    ("options", "is_broker", "named"),
    [
        ((), False, ["appendonly"]),
        ((), True, []),
        (KEEPS, False, []),
        (EVICTS, True, ["maxmemory-policy"]),
        (EVICTS, False, ["maxmemory-policy", "appendonly"]),
        ((*KEEPS, "--maxmemory-policy", "allkeys-lru"), False, []),
        ((*KEEPS, "--maxmemory", "99mb"), False, []),
        ((*EVICTS, "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info"), False, []),
    ],
)
def test_the_refusal_names_each_setting_to_change(tmp_path, options, is_broker, named):
    with RedisServer(tmp_path, *options) as server:
        text = refusal(server.url, server.url if is_broker else None)

    assert [name for name in ("maxmemory-policy", "appendonly") if name in text] == named
    assert bool(text) == bool(named)


def test_the_brokers_redis_is_known_under_another_address_and_database(own_redis, redis_server):
    assert refusal(f"redis://localhost:{own_redis.port}/3", own_redis.url) == ""
    assert "appendonly" in refusal(own_redis.url, redis_server.url)


def test_a_replica_stands_in_for_the_file(tmp_path, own_redis):
    with RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", str(own_redis.port)):
        wait_until(lambda: own_redis.client.info("replication")["connected_slaves"])
        assert refusal(own_redis.url) == ""


def test_a_worker_starts_while_redis_is_away():
    assert refusal(f"redis://127.0.0.1:{free_port()}") == ""


def test_the_option_and_the_variable_turn_the_check_off(own_redis, monkeypatch):
    assert refusal(own_redis.url, allow_data_loss=True) == ""
    monkeypatch.setenv("DQ_ALLOW_DATA_LOSS", "1")
    assert refusal(own_redis.url) == ""
    assert refusal(own_redis.url, allow_data_loss=False)
    monkeypatch.setenv("DQ_ALLOW_DATA_LOSS", "0")
    assert refusal(own_redis.url)
    monkeypatch.setenv("DQ_ALLOW_DATA_LOSS", "perhaps")
    with pytest.raises(ConfigurationError, match="DQ_ALLOW_DATA_LOSS must be 1 or 0"):
        JobMiddleware()
    with pytest.raises(ConfigurationError, match="allow_data_loss must be True or False"):
        JobMiddleware(allow_data_loss="no")


def test_the_command_exits_before_it_takes_a_job_and_dqm_check_says_the_same(tmp_path, own_redis, redis_server):
    with Site(tmp_path, redis_server.url, own_redis.url) as site:
        site.env["DQ_ALLOW_DATA_LOSS"] = ""
        app = site.load("mail = actor(note, actor_name='mail', middleware=[RateLimited(1, 60)])")
        app.mail.send("sent")
        worker = site.start(wait=False)
        command = [sys.executable, "-m", "dq_middleware", "check", site.module, "--json"]
        checked = subprocess.run(command, env=site.environment(), capture_output=True, text=True)

        assert worker.process.wait(60) == 1
        (warning,) = json.loads(checked.stdout)["warnings"]
        assert warning["code"] == "redis-forgets"
        assert warning["text"] in worker.log()
        assert (site.history(), app.broker.do_qsize(site.queue)) == ([], 1)
