"""The companion's program. It vouches for its parent's leases while the parent is alive and fails to renew them.

It runs as a script, and imports redis-py only when it first has to act, so that it stays small.
"""

import json
import os
import select
import signal
import sys
from typing import Any

# As parts of the lease. The parent renews three times per lease.
_PATIENCE, _INTERVAL = 0.4, 0.15


def main(parent: int) -> None:
    # The parent's jobs go on for a while after a signal to the whole process group.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    orders: dict[str, Any] = {}
    clients: dict[int, Any] = {}
    unread, wait = b"", 1.0
    # A process that the parent has forked may keep the pipe open, so its end says too little.
    while os.getppid() == parent:
        if select.select([0], [], [], wait)[0]:
            if not (news := os.read(0, 2**20)):
                return
            *lines, unread = (unread + news).split(b"\n")
            for line in filter(None, lines):
                orders = json.loads(line)
            clients, wait = {}, orders.get("lease", 1) * _PATIENCE
        elif orders:
            wait = orders["lease"] * _INTERVAL
            if os.getppid() == parent and not _is_stopped(parent):
                _vouch(orders, clients)


def _is_stopped(pid: int) -> bool:
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as stat:
            state = stat.read().rpartition(b")")[2]
    else:
        import subprocess

        state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, check=False).stdout
    return state.strip()[:1] in (b"T", b"t", b"Z")


def _vouch(orders: dict[str, Any], clients: dict[int, Any]) -> None:
    """`clients` has the client of each call that has worked, by the call's number."""
    sys.path[:] = orders["path"]
    import redis

    for number, call in enumerate(orders["calls"]):
        try:
            client = clients.pop(number, None) or _connect(call["client"], call["key"], orders["lease"] / 3)
            client.eval(call["script"], 1, call["key"], *call["arguments"])
            clients[number] = client
        except (redis.RedisError, redis.exceptions.RedisClusterException, OSError):
            # The parent reports outages.
            continue


def _connect(recipe: dict[str, Any], key: str, timeout: float) -> Any:
    import redis
    from redis.backoff import NoBackoff
    from redis.cluster import ClusterNode
    from redis.retry import Retry

    quick: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    quick["retry"] = Retry(NoBackoff(), 0)
    options = recipe["options"] | quick
    if "nodes" in recipe:
        # The Cluster's own client would follow an ASK, and run the script on half of a moving slot.
        cluster: Any = redis.RedisCluster(startup_nodes=[ClusterNode(*node) for node in recipe["nodes"]], **options)
        return cluster.get_redis_connection(cluster.get_node_from_key(key))
    if "sentinels" in recipe:
        sentinel = redis.Sentinel([])
        sentinel.sentinels = [redis.Redis(**each | quick) for each in recipe["sentinels"]]
        return sentinel.master_for(recipe["service"], **options)
    return redis.Redis(**options)


if __name__ == "__main__":
    main(int(sys.argv[1]))
