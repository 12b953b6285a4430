"""The checker passes a sound store, and names what a broken one breaks."""

from types import SimpleNamespace

import pytest

from .checker import Checker, Fault, Sent
from .rig import complaints

FORGETFUL = """
    from dq_middleware.runtime.middleware import app_of
    from dq_middleware.store.connection import Connection

    class Forgetful(Connection):
        def run(self, *call):
            reply = super().run(*call)
            for pattern in {patterns}:
                for key in self.client.keys(self.prefix + pattern):
                    self.client.delete(key)
            return reply

    sound = app_of(broker).connection
    app_of(broker).connect(Forgetful(sound.client, sound.namespace))
"""


def broken_promises(rig):
    return set(rig.checker().findings())


def test_a_sound_store_keeps_every_promise_in_silence(rig):
    rig.deploy()
    worker = rig.start(processes=2)
    rig.send_mix(12)
    rig.send_mix(1, snooze=0.1)
    rig.send("costly", retry_after=0.1)

    assert len(rig.verify().runs_on) == len(rig.app.actors)
    assert complaints(worker) == []


def test_a_store_that_forgets_holders_starts_and_pending_keys_is_caught(redis_rig):
    rig = redis_rig
    rig.deploy(more=FORGETFUL.format(patterns=["[lcu]:*", "r[0-9]*"]))
    for kind in ("locked", "locked", "deduplicated", "deduplicated"):
        rig.send(kind, gate="never")
    for _ in range(5):
        rig.send("costly", cost=40)
    rig.start()

    rig.wait_until(lambda: {"holders", "window", "deduplicate"} <= broken_promises(rig))


def test_a_store_that_forgets_waiting_jobs_is_caught(redis_rig):
    rig = redis_rig
    rig.deploy(more=FORGETFUL.format(patterns=["jobs"]))
    rig.start(threads=2)
    rig.send("locked", gate="first")
    rig.wait_for("start")
    forgotten = rig.send("locked")
    rig.wait_until_waiting(1)
    rig.open_gate("first")
    rig.wait_for("end")

    findings = rig.drain(seconds=1).findings()
    assert [line.split(":")[0] for line in findings["lost"]] == [f"job {forgotten}"]
    assert rig.store_key("waiting") in findings["leftover"]


def test_a_store_whose_errors_spend_retries_is_caught(redis_rig):
    rig = redis_rig
    rig.deploy(on_store_error="fail")
    rig.redis.set(rig.store_key("l:locked-a"), "not what a lock is")
    rig.start()
    rig.send("locked")
    rig.wait_until(rig.dead_letters)

    assert "retry" in broken_promises(rig)


def run(n, started, ended, fence=0, attempt=1, pid=1):
    fields = {"n": n, "pid": pid, "entered": started}
    return [
        SimpleNamespace(event="start", at=started, attempt=attempt, fence=fence, **fields),
        SimpleNamespace(event="end", at=ended, outcome="done", **fields),
    ]


def skip(n):
    return [SimpleNamespace(event="skipped", n=n, duplicate_of=None)]


FREEZE = Fault("worker frozen", 11, 40, pids=[1])


@pytest.mark.parametrize(
    ("kind", "history", "faults", "broken"),
    [
        ("locked", run(0, 10, 11, fence=1) + run(1, 12, 13, fence=2), [], set()),
        ("locked", run(0, 10, 11, fence=2) + run(1, 12, 13, fence=1), [], {"fence"}),
        ("locked", run(0, 10, 41, fence=1) + run(1, 25, 26, fence=2, pid=2), [], {"holders"}),
        ("locked", run(0, 10, 41, fence=1) + run(1, 25, 26, fence=2, pid=2), [FREEZE], set()),
        ("locked", run(0, 10, 41, fence=1) + run(1, 13, 14, fence=2, pid=2), [FREEZE], {"holders"}),
        ("locked", run(0, 10, 11) + skip(1), [], {"lost"}),
        ("plain", run(0, 10, 11) + run(1, 10, 11, attempt=2), [], {"retry"}),
        ("unique", skip(0) + skip(1), [], {"lost"}),
        ("deduplicated", run(0, 10, 11) + skip(1), [], {"lost"}),
        ("debounced", skip(0) + run(1, 2, 3), [], set()),
        ("debounced", skip(0) + run(1, 1.1, 3), [], {"debounce"}),
        ("debounced", run(0, 0.5, 3) + skip(1), [], {"lost"}),
    ],
)
def test_histories_of_two_jobs_sent_a_second_apart(kind, history, faults, broken):
    sent = {n: Sent(kind, "key", {}, f"id-{n}", n, n, False) for n in range(2)}

    assert set(Checker(sent, history, faults, set(), [], lease=10).findings()) == broken
