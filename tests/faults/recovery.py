"""Times how soon work goes on after a worker is killed, with the default lease and Dramatiq's default polling."""

LEASE = 10
HEARTBEAT_TIMEOUT = 5
MESSAGES = 42


def measure(rig, trials):
    """For each kill, the seconds until the next start on the dead worker's lock, and until its last message's."""
    rig.deploy(lease=LEASE, heartbeat_timeout=HEARTBEAT_TIMEOUT)
    _start(rig)
    return [_trial(rig, f"trial-{number}") for number in range(trials)]


def _start(rig):
    # Threads for half of the messages: the rest are prefetched.
    rig.start(threads=MESSAGES // 2 + 1, env={"dramatiq_worker_timeout": "1000"})


def _trial(rig, name):
    doomed, started = rig.workers[-1], len(rig.history("start"))
    locked = [rig.send("locked", name, gate=name) for _ in range(2)]
    rig.wait_until_waiting(1)
    others = [rig.send("plain", gate=name) for _ in range(MESSAGES)]
    rig.wait_for("start", started + MESSAGES // 2 + 1)
    rig.wait_until(lambda: not rig.redis.exists(f"{rig.namespace}:{rig.queue}"))
    _start(rig)

    def expiry():
        return rig.redis.zrange(rig.store_key(f"l:locked-{name}"), 0, 0, withscores=True)

    # The worst moment is just after a renewal.
    before = expiry()
    rig.wait_until(lambda: expiry() != before)
    rig.kill(doomed)
    rig.open_gate(name)
    runs, killed_at = rig.verify().runs, rig.faults[-1].began
    return (
        min(runs[n][-1].started for n in locked) - killed_at,
        max(runs[n][-1].started for n in others) - killed_at,
    )
