"""A Sentinel for a rig's Redis, and a failover that loses no acknowledged write."""

from ..support.polling import wait_until
from ..support.servers import RedisServer

_AN_HOUR = 3_600_000

#: Source that makes `broker`.
THROUGH_SENTINEL = """
    from dramatiq.brokers.redis import RedisBroker
    from redis import Sentinel

    client = Sentinel([("127.0.0.1", {port})], socket_timeout={timeout}).master_for("jobs")
    if os.environ["DQ_BROKER_URL"].startswith("amqp"):
        from dramatiq.brokers.rabbitmq import RabbitmqBroker
        broker = RabbitmqBroker(url=os.environ["DQ_BROKER_URL"], confirm_delivery=True)
    else:
        broker = RedisBroker(client=client, namespace=os.environ["DQ_NAMESPACE"])
    broker.add_middleware(JobMiddleware(client, lease={lease}))
    broker.add_middleware(Metrics())
    dramatiq.set_broker(broker)
"""


class SentinelServer(RedisServer):
    """By default it sits out the master's outages, until `fail_over`."""

    def __init__(self, folder, master, down_after_milliseconds=_AN_HOUR):
        super().__init__(folder, "--sentinel")
        (self.folder / "sentinel.conf").write_text(
            f"sentinel monitor jobs 127.0.0.1 {master.port} 1\n"
            f"sentinel down-after-milliseconds jobs {down_after_milliseconds}\n"
            "sentinel failover-timeout jobs 5000\n"
        )

    def command(self):
        path, *flags = super().command()
        return [path, "sentinel.conf", *flags]

    def add_replica(self, master, replica):
        master.client.config_set("repl-diskless-sync-delay", 0)
        # Not a flag, so that it is still a master if it is restarted after its promotion.
        replica.client.replicaof("127.0.0.1", master.port)
        wait_until(lambda: _is_following(replica), 60, replica.log)
        # Sentinel looks for a new master's replicas at once, and otherwise only every ten seconds.
        with self.client.pipeline(transaction=False) as together:
            together.execute_command("SENTINEL", "REMOVE", "jobs")
            together.execute_command("SENTINEL", "MONITOR", "jobs", "127.0.0.1", master.port, 1)
            together.execute_command("SENTINEL", "SET", "jobs", "failover-timeout", 5000)
            together.execute()
        wait_until(lambda: self._knows(replica), 60, self.log)

    def fail_over(self, master, replica):
        """Kills the master once the replica has all that it has acknowledged, and waits for Sentinel to promote."""
        master.client.client_pause(_AN_HOUR, all=False)
        try:
            written = master.client.info("replication")["master_repl_offset"]
            wait_until(lambda: replica.client.info("replication")["slave_repl_offset"] >= written, 60, replica.log)
        finally:
            master.stop()
        self._give_up_after(1000)
        wait_until(lambda: self.client.sentinel_master("jobs")["port"] == replica.port, 120, self.log)
        self._give_up_after(_AN_HOUR)

    def _give_up_after(self, milliseconds):
        self.client.sentinel_set("jobs", "down-after-milliseconds", milliseconds)

    def _knows(self, replica):
        known = self.client.sentinel_slaves("jobs")
        return any(each["port"] == replica.port and each["master-link-status"] == "ok" for each in known)


def _is_following(replica):
    """A replica starts its append-only file afresh, and a kill before that is done would lose everything."""
    facts = replica.client.info()
    is_writing_file = facts["aof_rewrite_in_progress"] or facts["aof_rewrite_scheduled"]
    return facts["master_link_status"] == "up" and not is_writing_file
