"""A Redis Cluster on loopback, whose slots a test can move."""

from contextlib import ExitStack, contextmanager

import redis
from redis.crc import key_slot

from .polling import wait_until
from .servers import RedisServer, free_port

SLOTS = 16384


class Cluster:
    def __init__(self, folder, size):
        self.nodes, self._folder, self._size = [], folder, size

    def __enter__(self):
        buses, share = [str(free_port()) for _ in range(self._size)], -(-SLOTS // self._size)
        with ExitStack() as stack:
            for index, bus in enumerate(buses):
                options = ("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", "127.0.0.1")
                self.nodes.append(node := stack.enter_context(RedisServer(self._folder / f"node-{index}", *options)))
                node.client.execute_command("CLUSTER ADDSLOTSRANGE", index * share, min((index + 1) * share, SLOTS) - 1)
                node.client.execute_command("CLUSTER MEET", "127.0.0.1", self.nodes[0].port, buses[0])
            wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in self.nodes), 60)
            self._servers = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._servers.close()

    @contextmanager
    def with_replica(self, master):
        options = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1")
        master.client.config_set("repl-diskless-sync-delay", 0)
        master_id, bus = master.client.execute_command("CLUSTER MYID"), master.options[3]
        with RedisServer(self._folder / "replica", *options) as replica:
            replica.client.execute_command("CLUSTER MEET", "127.0.0.1", master.port, bus)
            wait_until(lambda: replica.client.cluster("info")["cluster_state"] == "ok", 60)
            replica.client.execute_command("CLUSTER REPLICATE", master_id)
            wait_until(lambda: replica.client.info().get("master_link_status") == "up")
            # A failover needs the other masters' votes.
            wait_until(lambda: all("slave" in str(node.client.cluster("nodes")) for node in self.nodes), 60)
            yield replica

    def node_of(self, hash_tag):
        port = self.client().get_node_from_key(hash_tag).port
        return next(node for node in self.nodes if node.port == port)

    def client(self):
        return redis.RedisCluster("127.0.0.1", self.nodes[0].port)

    @contextmanager
    def moving(self, hash_tag, *, goes_first):
        """Moves the tag's slot to another node. The keys that `goes_first` accepts go now, the rest after the block."""
        slot, old = key_slot(hash_tag.encode()), self.node_of(hash_tag)
        new = next(node for node in self.nodes if node is not old)
        old_id, new_id = (node.client.execute_command("CLUSTER MYID") for node in (old, new))

        def move(wanted):
            keys = [key for key in old.client.scan_iter() if key_slot(key) == slot and wanted(key.decode())]
            if keys:
                old.client.execute_command("MIGRATE", "127.0.0.1", new.port, "", 0, 30_000, "KEYS", *keys)

        new.client.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", old_id)
        old.client.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", new_id)
        move(goes_first)
        yield
        move(lambda key: True)
        for node in (new, old):
            node.client.execute_command("CLUSTER SETSLOT", slot, "NODE", new_id)
