"""Redis behind Sentinel, in a Cluster, over TLS and under an ACL, each set up as the docs say."""

import re
import subprocess

import pytest
import redis

from tests.support.cluster import Cluster
from tests.support.servers import RabbitServer, RedisServer, free_port, program
from tests.support.site import ROOT, Site
from tests.web.client import Client, dqm_web

from . import workload
from .recipes import blocks, recipe

PASSWORD = "s3cret-w0rd"
STORE_RIGHTS, BROKER_RIGHTS, CLUSTER_RIGHTS = blocks("An ACL user")


class SentinelServer(RedisServer):
    def __init__(self, folder, master):
        super().__init__(folder, "--sentinel")
        (self.folder / "sentinel.conf").write_text(f"sentinel monitor mymaster 127.0.0.1 {master.port} 1\n")

    def command(self):
        return [super().command()[0], "sentinel.conf", "--sentinel", "--port", str(self.port), "--bind", "127.0.0.1"]


def replay_and_delete_dead_letters(site):
    """Those that the workload has left."""
    assert "Retried 1 dead letter." in site.dqm("--app", site.module, "dead", "retry", "--error", "KeyError", "--yes")
    assert "Deleted 3 dead letters." in site.dqm("--app", site.module, "dead", "delete", "--all", "--yes")


def check_that_the_companion_connects(site):
    """It builds a client of its own from the app's."""
    caller = site.run_python("import ctypes\nwith UniqueJob('gil').acquire(): ctypes.PyDLL(None).sleep(600)")
    site.wait_until(lambda: site.redis.exists(site.store_key("vouched")))
    caller.kill()


def test_sentinel(tmp_path, own_redis):
    with SentinelServer(tmp_path / "sentinel", own_redis) as sentinel, Site(tmp_path, *[own_redis.url] * 2) as site:
        examples = '[("sentinel-1", 26379), ("sentinel-2", 26379), ("sentinel-3", 26379)]'
        workload.run(site, recipe("Sentinel", {examples: repr([("127.0.0.1", sentinel.port)])}))
        replay_and_delete_dead_letters(site)
        check_that_the_companion_connects(site)


def test_cluster(tmp_path):
    with Cluster(tmp_path, 3) as cluster, Site(tmp_path, *[cluster.nodes[0].url] * 2) as site:
        site.redis = cluster.client()
        workload.run(site, recipe("Cluster", {'"cluster-1", 6379': f'"127.0.0.1", {cluster.nodes[0].port}'}))
        replay_and_delete_dead_letters(site)


@pytest.fixture
def certificate(tmp_path):
    """For 127.0.0.1, signed by itself, with its key in the same file."""
    path = tmp_path / "certificate.pem"
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    command = [program("openssl"), "req", *options.split(), "-keyout", "-"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@pytest.fixture
def tls_redis(tmp_path, certificate):
    """It asks for a client certificate too. The test's own client uses its plain port."""
    port = free_port()
    files = [each for name in ("cert", "key", "ca-cert") for each in (f"--tls-{name}-file", certificate)]
    with RedisServer(tmp_path / "redis", "--tls-port", str(port), *files) as server:
        server.tls_url = f"rediss://worker:{PASSWORD}@127.0.0.1:{port}/0?ssl_certfile={certificate}"
        yield server


def grant(server, rights, namespace):
    server.client.execute_command(*rights.replace("dramatiq", namespace).replace("PASSWORD", PASSWORD).split())


def refusals(server):
    """redis-py introduces itself with CLIENT commands, and does without them."""
    return [entry for entry in server.client.acl_log() if not entry["object"].startswith("client|")]


def test_tls_and_the_least_rights_with_redis_as_the_broker(tmp_path, tls_redis, certificate):
    url = f"{tls_redis.tls_url}&ssl_ca_certs={certificate}"
    with Site(tmp_path, url, url) as site:
        site.redis = tls_redis.client
        for rights in (STORE_RIGHTS, BROKER_RIGHTS):
            grant(tls_redis, rights, site.namespace)
        workload.run(site)
        pages = Client(dqm_web(site, "--allow-changes")).crawl(["", "search?q=0"])
        assert {"workers", "dead", "controls", "delete?all=1"} <= {path.rstrip("&") for path in pages}
        assert {path: page.status for path, page in pages.items() if page.status >= 400} == {}
        replay_and_delete_dead_letters(site)
        check_that_the_companion_connects(site)
    assert refusals(tls_redis) == []


def test_tls_and_the_least_rights_with_rabbitmq(tmp_path, tls_redis, certificate, monkeypatch):
    port = free_port()
    config = (
        f"listeners.ssl.1 = 127.0.0.1:{port}\nssl_options.certfile = {certificate}\nssl_options.keyfile = {certificate}"
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    broker_url = f"amqps://guest:guest@127.0.0.1:{port}/%2F"
    with RabbitServer(tmp_path / "rabbitmq", config), Site(tmp_path, broker_url, tls_redis.tls_url) as site:
        site.redis = tls_redis.client
        grant(tls_redis, STORE_RIGHTS, site.namespace)
        workload.run(site)
    assert refusals(tls_redis) == []


def test_the_least_rights_in_a_cluster(tmp_path):
    with Cluster(tmp_path, 2) as cluster, Site(tmp_path, *[cluster.nodes[0].url] * 2) as site:
        site.redis = cluster.client()
        for node in cluster.nodes:
            for rights in (STORE_RIGHTS, BROKER_RIGHTS.replace("~dramatiq", "~{dramatiq}"), CLUSTER_RIGHTS):
                grant(node, rights, site.namespace)
        address = f'"127.0.0.1", {cluster.nodes[0].port}, username="worker", password="{PASSWORD}"'
        workload.run(site, recipe("Cluster", {'"cluster-1", 6379': address, "{dramatiq}": f"{{{site.namespace}}}"}))
        check_that_the_companion_connects(site)
        assert [refusals(node) for node in cluster.nodes] == [[], []]


def test_a_certificate_from_an_unknown_authority_is_refused(tmp_path, tls_redis):
    with Site(tmp_path, tls_redis.tls_url, tls_redis.url) as site:
        app = site.load("job = actor(lambda: None, actor_name='job')")
        with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            app.job.send()


def test_the_least_rights_cover_every_command_in_the_scripts(own_redis):
    """The workload cannot reach every branch."""
    sources = [path.read_text() for path in (ROOT / "dq_middleware/store").rglob("*.lua")]
    used = {name.lower() for source in sources for name in re.findall(r"call\((?:ctx, )?'([A-Z]+)'", source)}
    allowed = set()
    for category, name in re.findall(r"\+(@?)(\S+)", STORE_RIGHTS):
        allowed.update(own_redis.client.acl_cat(name) if category else [name])

    assert {"zadd", "publish"} <= used
    assert used - allowed == set()


def test_without_the_channel_jobs_still_run(tmp_path, own_redis):
    url = own_redis.url.replace("//", f"//worker:{PASSWORD}@")
    with Site(tmp_path, url, url) as site:
        site.redis = own_redis.client
        for rights in (STORE_RIGHTS, BROKER_RIGHTS):
            grant(own_redis, re.sub(r"&\S+", "resetchannels", rights), site.namespace)
        workload.run(site)
    assert {entry["reason"] for entry in refusals(own_redis)} == {"channel"}


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_client_that_decodes_replies(tmp_path, own_redis, protocol):
    with Site(tmp_path, f"{own_redis.url}?decode_responses=True&protocol={protocol}", own_redis.url) as site:
        setup = f"""
        import redis
        from dramatiq.brokers.redis import RedisBroker

        client = redis.Redis.from_url({own_redis.url!r}, decode_responses=True, protocol={protocol})
        middleware = [dramatiq.middleware.AsyncIO(), dramatiq.middleware.Callbacks(), dramatiq.middleware.Retries()]
        broker = RedisBroker(client=setup().client, middleware=[*middleware, JobMiddleware(client), Metrics()])
        dramatiq.set_broker(broker)
        """
        workload.run(site, setup)
