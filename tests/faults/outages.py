"""What can be done to a rig's own servers. Each outage lasts for its `with` block."""

import signal
import socket
from contextlib import contextmanager
from functools import partial

from ..support.polling import wait_until


@contextmanager
def _outage(rig, name, begin, end, pids=None):
    with rig.fault(name, pids):
        begin()
        try:
            yield
        finally:
            # After Ctrl-C too, or the threads that send jobs would go on trying.
            end()


def start_after_kill(server):
    """With the step that docs/guarantees.md asks for if the kill has cut a write short."""
    server.start()
    if "short read" in server.log().rpartition(" is starting ")[2]:
        server.client.bgrewriteaof()
        wait_until(lambda: not server.client.info("persistence")["aof_rewrite_in_progress"])


def redis_down(rig):
    return _outage(rig, "Redis killed and restarted", rig.server.stop, partial(start_after_kill, rig.server))


def redis_frozen(rig):
    send = rig.server.signal
    return _outage(rig, "Redis frozen", partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT))


def redis_full(rig):
    limit = partial(rig.redis.config_set, "maxmemory")
    return _outage(rig, "Redis out of memory", partial(limit, 1), partial(limit, 0))


@contextmanager
def redis_read_only(rig):
    # A replica keeps its data for as long as its master, here a port of ours that refuses, is away.
    with socket.socket() as absent_master:
        absent_master.bind(("127.0.0.1", 0))
        demote = partial(rig.redis.replicaof, *absent_master.getsockname())
        with _outage(rig, "Redis read-only", demote, partial(rig.redis.replicaof, "NO", "ONE")):
            yield


def rabbit_down(rig):
    return _outage(rig, "RabbitMQ killed and restarted", rig.rabbit.stop, rig.rabbit.start, pids=[])


REDIS_OUTAGES = [redis_down, redis_frozen, redis_full, redis_read_only]
#: A full Redis keeps starting jobs and giving permits.
STOPPING_OUTAGES = [redis_down, redis_frozen, redis_read_only]
