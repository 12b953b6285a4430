"""What can be done to a rig's own servers. Each outage lasts for its `with` block."""

import signal
import socket
from contextlib import contextmanager


@contextmanager
def redis_down(rig):
    with rig.fault("Redis killed and restarted"):
        rig.server.stop()
        yield
        rig.server.start()


@contextmanager
def redis_frozen(rig):
    with rig.fault("Redis frozen"):
        rig.server.signal(signal.SIGSTOP)
        yield
        rig.server.signal(signal.SIGCONT)


@contextmanager
def redis_full(rig):
    with rig.fault("Redis out of memory"):
        rig.redis.config_set("maxmemory", 1)
        yield
        rig.redis.config_set("maxmemory", 0)


@contextmanager
def redis_read_only(rig):
    # A replica keeps its data for as long as its master, here a port of ours that refuses, is away.
    with rig.fault("Redis read-only"), socket.socket() as absent_master:
        absent_master.bind(("127.0.0.1", 0))
        rig.redis.replicaof(*absent_master.getsockname())
        yield
        rig.redis.replicaof("NO", "ONE")


@contextmanager
def rabbit_down(rig):
    with rig.fault("RabbitMQ killed and restarted", pids=[]):
        rig.rabbit.stop()
        yield
        rig.rabbit.start()


REDIS_OUTAGES = [redis_down, redis_frozen, redis_full, redis_read_only]
