"""What `setup()` builds from its arguments and the environment. Nothing here connects."""

import ssl

import dramatiq
import pytest
import redis
import redis.asyncio
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

from dq_middleware import ConfigurationError, JobMiddleware, Metrics, setup
from dq_middleware.core.settings import Settings
from dq_middleware.middleware import app_of
from dq_middleware.store.link import describe

PASSWORD = "s3cret"


def store_of(broker):
    connection = app_of(broker).connection
    return describe(connection.client), connection.namespace


def test_by_default_it_is_a_stock_broker_on_the_local_redis(monkeypatch):
    for name in ("DQ_BROKER_URL", "DQ_REDIS_URL", "DQ_NAMESPACE"):
        monkeypatch.setenv(name, "")
    broker = setup()

    assert type(broker) is RedisBroker
    assert dramatiq.get_broker() is broker
    assert {AsyncIO, JobMiddleware, Metrics} <= set(map(type, broker.middleware))
    assert store_of(broker) == ("Redis at 127.0.0.1:6379", "dramatiq")
    assert app_of(broker).settings == Settings("wait", 10, 2_000_000, 16 * 2**20, 64, 5)
    options = broker.client.connection_pool.connection_kwargs
    assert [options[name] for name in ("socket_timeout", "socket_connect_timeout", "health_check_interval")] == [
        5,
        5,
        30,
    ]


def test_arguments_win_over_the_environment(monkeypatch):
    monkeypatch.setenv("DQ_BROKER_URL", "redis://127.0.0.1:1")
    monkeypatch.setenv("DQ_REDIS_URL", "rediss://127.0.0.1:2")
    monkeypatch.setenv("DQ_NAMESPACE", "outer")
    broker = setup()
    assert (describe(broker.client), broker.namespace) == ("Redis at 127.0.0.1:1", "outer")
    assert store_of(broker) == ("Redis at 127.0.0.1:2", "outer")

    broker = setup("redis://127.0.0.1:3?socket_timeout=9", redis_url="unix:///no/redis.sock", namespace="inner")
    assert (describe(broker.client), broker.namespace) == ("Redis at 127.0.0.1:3", "inner")
    assert broker.client.connection_pool.connection_kwargs["socket_timeout"] == 9
    assert store_of(broker) == ("Redis at /no/redis.sock", "inner")


def test_rabbitmq_confirms_what_is_sent_and_may_be_several_servers():
    broker = setup("amqp://127.0.0.1:1;amqps://127.0.0.1:2", redis_url="redis://127.0.0.1:3")

    assert type(broker) is RabbitmqBroker
    assert broker.confirm_delivery
    assert [(server.port, server.blocked_connection_timeout) for server in broker.parameters] == [(1, 30), (2, 30)]


@pytest.mark.parametrize("name", ["DQ_BROKER_URL", "DQ_REDIS_URL"])
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"http://:{PASSWORD}@127.0.0.1", "must start with redis://"),
        (f"{PASSWORD}@127.0.0.1:1", "must start with redis://"),
        (f"redis://:{PASSWORD}@127.0.0.1:port", "no valid host and port"),
        (f"redis://:{PASSWORD}@127.0.0.1:65536", "no valid host and port"),
        (f"redis://:{PASSWORD}@:1/0", "no valid host and port"),
        (f"redis://user:1/{PASSWORD}@127.0.0.1", "Percent-encode"),
        (f"redis://user:1#{PASSWORD}@127.0.0.1", "Percent-encode"),
        (f"redis://user:1?{PASSWORD}@127.0.0.1", "Percent-encode"),
        (f"redis://user:[{PASSWORD}@127.0.0.1", "Percent-encode"),
        (f"redis://:{PASSWORD}@127.0.0.1:1/jobs", "database number"),
        (f"redis://127.0.0.1:1?pasword={PASSWORD}", "an option that redis-py does not know"),
        (f"redis://127.0.0.1:1?socket_timeout={PASSWORD}", "a bad option value"),
        (f"redis://user:1?{PASSWORD}=a@127.0.0.1", "an option that redis-py does not know"),
        (
            f"redis://:{PASSWORD}@127.0.0.1:1?db=1&visibility_timeout=9",
            "does not know after its `.`: visibility_timeout",
        ),
        (f"redis://:{PASSWORD}@127.0.0.1:1?ssl_cert_reqs=CERT_NONE", "Start it with rediss://"),
        (f"rediss://127.0.0.1:1?ssl_cert_reqs={PASSWORD}", "ssl_cert_reqs is required, optional or none"),
        (f"sentinel://:{PASSWORD}@127.0.0.1:1;sentinel://127.0.0.1:2", "Redis Sentinel"),
        (f"rediscluster://:{PASSWORD}@127.0.0.1:1", "Redis Cluster"),
        (f"redis://127.0.0.1:1/0;redis://:{PASSWORD}@127.0.0.1:2/0", "several Redis servers"),
        (f"redis+socket://:{PASSWORD}@run/redis.sock", "the socket's full path"),
    ],
)
def test_a_bad_url_is_named_and_never_repeated(monkeypatch, name, url, cause):
    monkeypatch.setenv(name, url)
    with pytest.raises(ConfigurationError, match=f"^{name} .*{cause}") as raised:
        setup()
    assert PASSWORD not in str(raised.getrepr(style="native"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"broker_url": "amqp://127.0.0.1:1"}, "set DQ_REDIS_URL"),
        ({"broker_url": f"amqp://127.0.0.1:1?heartbeat={PASSWORD}"}, "an option that pika refuses"),
        ({"redis_url": f"amqp://user:{PASSWORD}@127.0.0.1:1"}, "redis_url must start with redis://"),
        ({"namespace": "two words"}, "namespace must be"),
        ({"on_store_error": "ignore"}, "on_store_error must be one of 'wait', 'fail', 'run'"),
        ({"lease": 0.1}, "lease must be half a second or more"),
        ({"lease": "10"}, "lease must be a number or a timedelta"),
        ({"max_waiting": 0}, "max_waiting must be a whole number"),
        ({"max_message_bytes": 1e6}, "max_message_bytes must be a whole number"),
        ({"max_stuck": None}, "max_stuck must be a whole number"),
    ],
)
def test_a_bad_argument_is_named_and_the_global_broker_stays(broker, options, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        setup(**options)
    assert PASSWORD not in str(raised.getrepr(style="native"))
    assert dramatiq.get_broker() is broker


def test_job_middleware_takes_the_brokers_redis_and_namespace_unless_it_is_given_its_own():
    def store(*arguments, **options):
        middleware = [JobMiddleware(*arguments, **options)]
        return store_of(RedisBroker(url="redis://127.0.0.1:1", namespace="{shop}", middleware=middleware))

    assert store() == ("Redis at 127.0.0.1:1", "shop")
    assert store("redis://127.0.0.1:2", namespace="all") == ("Redis at 127.0.0.1:2", "all")
    assert store(redis.Redis("127.0.0.1", 3)) == ("Redis at 127.0.0.1:3", "shop")
    with pytest.raises(ConfigurationError, match=r"not a redis\.asyncio"):
        store(redis.asyncio.Redis(host="127.0.0.1", port=4))


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ("CERT_NONE", ssl.CERT_NONE),
        ("cert_optional", ssl.CERT_OPTIONAL),
        ("CERT_REQUIRED", ssl.CERT_REQUIRED),
        ("ssl.CERT_NONE", ssl.CERT_NONE),
        ("Required", ssl.CERT_REQUIRED),
        ("0", ssl.CERT_NONE),
    ],
)
def test_celerys_names_for_certificate_checks_are_understood(spelling, meaning):
    pool = setup(f"rediss://127.0.0.1:1/2?ssl_cert_reqs={spelling}&client_name=a%2Bb").client.connection_pool
    connection = pool.connection_class(**pool.connection_kwargs)

    assert (connection.cert_reqs, connection.db, connection.client_name) == (meaning, 2, "a+b")
    assert meaning != ssl.CERT_NONE or not connection.check_hostname


@pytest.mark.parametrize("scheme", ["redis+socket", "Redis+Socket", "socket"])
def test_celerys_socket_urls_are_understood(scheme):
    options = setup(f"{scheme}://:{PASSWORD}@/no/redis.sock?virtual_host=3").client.connection_pool.connection_kwargs

    assert (options["path"], options["db"], options["password"]) == ("/no/redis.sock", 3, PASSWORD)
