"""Workers, senders and `dqm` of the real release, beside today's."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from dq_middleware import LockHeldError, RateLimited
from dq_middleware.cli import commands

from .rig import complaints
from .storm import Storm

# Each side has its own queue and actors, so a test can choose whose worker meets a shared key.
TWO_SIDES = """
    def work(name, gate=None, fails=False, retry_after=0):
        with running(name=name):
            if gate:
                wait_for_gate(gate)
            if fails:
                raise KeyError(name)
            if retry_after:
                raise RetryAfter(retry_after)

    LAYERS = {
        "lock": WithoutOverlapping("lock", on_blocked="wait"),
        "slots": ConcurrencyLimit(1, "slots"),
        "rate": RateLimited(1, 3600, "rate"),
        "hold": RateLimited(100, 1, "hold"),
        "throttle": ThrottlesExceptions(1, 60, "throttle", on_blocked="wait"),
        "deduplicate": Deduplicate("deduplicate"),
        # Two sends are one burst only within this time, and a sender may have to connect first.
        "debounce": Debounce(5, "debounce"),
    }
    for side in ("old", "new"):
        for guard, layer in LAYERS.items():
            options = {"queue_name": f"{QUEUE}_{side}", "max_retries": 0, "throws": KeyError}
            actor(work, actor_name=f"{side}_{guard}", middleware=[layer], **options)
"""


class Side:
    """The worker, sender and `dqm` of one version."""

    def __init__(self, rig, release, name):
        self.rig, self.name = rig, name
        is_old, flags = name == "old", ("--queues", f"{rig.queue}_{name}")
        self.worker = release.start(rig, *flags) if is_old else rig.start(*flags)
        self._env = release.env(rig) if is_old else None
        self._sender = rig.helpers.enter_context(release.sender(rig)) if is_old else rig.app.broker

    def send(self, guard, **script):
        actor = self.rig.app.broker.get_actor(f"{self.name}_{guard}")
        return self._sender.enqueue(actor.message(guard, **script))

    def dqm(self, *arguments):
        return self.rig.dqm(*arguments, env=self._env)

    def started(self):
        return sorted(entry.name for entry in self.rig.history("start", pid=self.worker.pids()[0]))

    def wait_until_started(self, *guards):
        self.rig.wait_until(lambda: self.started() == sorted(guards))


@pytest.fixture(params=["old first", "new first"])
def order(request):
    return ("old", "new") if request.param == "old first" else ("new", "old")


@pytest.fixture
def sides(rig, release, order):
    rig.deploy(kinds=(), more=TWO_SIDES)
    return [Side(rig, release, name) for name in order]


def stored_format(rig):
    return int(rig.redis.get(f"{{dq:{rig.namespace}}}:format").split()[0])


def steer(rig, *arguments):
    """Today's `dqm`, without the cost of a process."""
    with pytest.raises(SystemExit, match="0"):
        commands.run(["--redis-url", rig.server.url, "--namespace", rig.namespace, *arguments])


def test_what_one_version_has_taken_holds_up_the_other(rig, sides):
    first, second = sides
    guards = ("lock", "slots", "rate", "throttle", "hold")
    first.send("lock", gate="done")
    first.send("slots", gate="done")
    first.send("rate")
    first.send("throttle", fails=True)
    first.send("hold", retry_after=3600)
    first.wait_until_started(*guards)
    rig.wait_until(lambda: rig.waiting() == 1 and "tripped" in first.dqm("status", "throttle"))
    for guard in guards:
        second.send(guard)
    rig.wait_until_waiting(1 + len(guards))
    assert second.started() == []

    rig.open_gate("done")
    second.wait_until_started("lock", "slots")
    first.dqm("limit", "rate", "--max", 2)
    second.wait_until_started("lock", "slots", "rate")
    assert rig.waiting() == 3
    assert stored_format(rig) == 1


def test_permits_and_reported_costs_count_for_the_release(redis_rig, release):
    rig = redis_rig
    rig.deploy(kinds=(), more=TWO_SIDES)
    old, layers = Side(rig, release, "old"), rig.app.LAYERS
    smooth = RateLimited(10, 3600, "smooth", cost=5, smooth=True)
    with smooth.acquire() as permit:
        permit.report_cost(1)
    with layers["lock"].acquire(), layers["slots"].acquire(), layers["rate"].acquire() as permit:
        for guard in ("lock", "slots", "rate"):
            old.send(guard, gate="done")
        rig.wait_until_waiting(3)
        assert old.started() == []
        shown = {each["key"]: (each["used"], each["max"]) for each in json.loads(old.dqm("status", "--json"))["limits"]}
        assert shown == {"lock": (1, 1), "slots": (1, 1), "rate": (1, 1), "smooth": (1, 10)}
        permit.report_cost(0)
    old.wait_until_started("lock", "slots", "rate")

    with pytest.raises(LockHeldError), layers["lock"].acquire(timeout=0):
        pass
    rig.open_gate("done")
    with layers["lock"].acquire(timeout=30):
        assert rig.history("end", name="lock")


def test_a_pause_and_pending_jobs_of_one_version_count_for_the_other(rig, sides):
    first, second = sides
    first.dqm("pause", "--actor", f"{second.name}_lock")
    first.dqm("pause", "--key", "debounce")
    second.send("lock")
    first.send("debounce")
    second.send("debounce")
    pending = first.send("deduplicate", gate="done")
    assert second.send("deduplicate").options["duplicate_of"] == pending.message_id
    first.wait_until_started("deduplicate")
    rig.wait_until_waiting(3)
    assert second.started() == []

    rig.open_gate("done")
    second.dqm("resume", "--actor", f"{second.name}_lock")
    second.dqm("resume", "--key", "debounce")
    second.wait_until_started("lock", "debounce")
    rig.wait_until_waiting(0)
    assert first.started() == ["deduplicate"]
    assert [complaints(side.worker) for side in sides] == [[], []]


def test_jobs_that_either_version_put_to_wait_are_finished_by_a_new_worker(rig, release, order):
    """An old worker that comes after a new one leaves its waiting jobs as they are."""
    start = {"old": lambda: release.start(rig), "new": rig.start}
    kinds = ("locked", "slotted", "costly", "layered", "split", "breaker", "deduplicated", "debounced")
    rig.deploy(lease=600, heartbeat_timeout=600)
    leaving = start[order[0]]()
    for kind in kinds:
        steer(rig, "pause", "--key", f"{kind}-a")
    with release.sender(rig) as old_sender:
        senders = (old_sender.enqueue, None)
        held = [rig.send(kind, through=through) for kind in kinds[:-2] for through in senders]
        held += [rig.send(kind, through=through) for kind, through in zip(kinds[-2:], senders, strict=True)]
    snoozer = rig.send("locked", "b", gate="leaving", snooze=0.1)
    rig.wait_for("start", n=snoozer)
    held.append(rig.send("locked", "b"))
    rig.wait_until_waiting(len(held))
    leaving.process.terminate()
    rig.wait_until(lambda: "Shutting down" in leaving.log())
    rig.open_gate("leaving")
    assert leaving.process.wait(60) == 0
    assert rig.waiting() == len(held) + 1

    arriving = start[order[1]]()
    for kind in kinds:
        steer(rig, "resume", "--key", f"{kind}-a")
    if order[1] == "old":
        rig.wait_for("end", n=rig.send("locked", "c"))
        assert (arriving.stop(), complaints(arriving), rig.waiting()) == (0, [], len(held) + 1)
        arriving = rig.start()
    runs = rig.verify().runs
    assert [[run.pid for run in runs[n]] for n in held] == [arriving.pids()] * len(held)
    assert [run.pid for run in runs[snoozer]] == leaving.pids() + arriving.pids()
    assert complaints(leaving) + complaints(arriving) == []
    assert stored_format(rig) == 1


def as_object(text):
    return json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))


def test_the_old_dqm_reads_the_locks_and_controls_of_new_workers(rig, release):
    rig.deploy()
    rig.start()
    rig.queue_behind_lock("never")
    rig.dqm("pause", "--actor", "slotted")
    rig.dqm("limit", "locked-b", "--max", 7)

    assert release.runs_in_dqm(rig)
    status = as_object(release.dqm(rig, "status", "--json"))
    assert {(each.actor, each.key, each.max) for each in status.controls} == {
        ("slotted", None, None),
        (None, "locked-b", 7),
    }
    (limit,) = status.limits
    assert (status.locks, limit.key, limit.holders[0].message_id) == (1, "locked-a", rig.sent[0].message_id)
    release.dqm(rig, "unlock", "locked-a", "--yes")
    rig.wait_for("start", 2)


def test_the_new_dqm_reads_and_cancels_what_old_workers_stored(rig, release):
    rig.deploy()
    release.start(rig)
    waiter = rig.sent[rig.queue_behind_lock("never")]
    snoozer = rig.sent[rig.send("limited", snooze=3600)]
    rig.wait_until_waiting(2)

    status, why = as_object(rig.dqm("status", "--json")), as_object(rig.dqm("why", waiter.message_id, "--json"))
    assert (status.waiting, status.locks) == (2, 1)
    assert {(each.actor, each.queue, each.waiting) for each in status.actors} == {
        ("locked", rig.queue, 1),
        ("limited", rig.queue, 1),
    }
    assert (why.job.state, why.job.key, why.job.args, why.place) == ("waiting", "locked-a", [1, "locked-a"], 1)
    assert [holder.message_id for holder in why.limits[0].holders] == [rig.sent[0].message_id]
    assert "snoozing" in rig.dqm("why", snoozer.message_id)
    rig.dqm("waiting", "cancel", "--key", "locked-a", "--discard", "--yes")
    assert rig.waiting() == 1


BACKLOG = """
    @actor(middleware=[ConcurrencyLimit(1, "{key}")])
    def job(key, n):
        wait_for_gate("go")
        note("start", key=key, n=n)
"""


def test_an_old_backlog_runs_in_order_and_before_newer_jobs(redis_rig, release):
    rig = redis_rig
    rig.deploy(kinds=(), more=BACKLOG)
    old = release.start(rig, threads=3)
    for key in "ab":
        rig.app.job.send(key, 0)
    rig.wait_until(lambda: rig.redis.zcard(rig.store_key("held")) == 2)
    for n in range(1, 400):
        rig.app.job.send("a", n), rig.app.job.send("b", n)
    rig.wait_until_waiting(798)
    old.process.terminate()
    rig.wait_until(lambda: "Shutting down" in old.log())
    rig.open_gate("go")
    assert old.process.wait(60) == 0
    for n in range(400, 420):
        rig.app.job.send("a", n), rig.app.job.send("b", n)
    rig.start(processes=2)
    rig.wait_for("start", 840)
    rig.wait_until_clean()

    for key in "ab":
        started = [start.n for start in rig.history("start", key=key)]
        assert (started[:400], sorted(started)) == ([*range(400)], [*range(420)])


def has_only_lapsed_leases(rig, key):
    if not str(key).startswith((rig.store_key("l:"), rig.store_key("c:"))) or rig.redis.pttl(key) == -1:
        return False
    return not rig.redis.zcount(key, rig.redis.time()[0] * 1_000_000, "+inf")


@pytest.mark.timeout(400)
def test_the_promises_hold_through_every_fault_with_both_versions_at_work(rig, proxy, release):
    checker = Storm(rig, proxy, seed=2, restarts_rabbit=False, release=release).run(jobs=800, faults=16)

    findings = checker.findings()
    # The release skips or fails the jobs that a pause has piled up.
    findings.pop("dropped", None)
    # It also leaves a lapsed lease in its key, which holds nothing and expires.
    assert [key for key in findings.pop("leftover", ()) if not has_only_lapsed_leases(rig, key)] == []
    assert findings == {}
    old_pids = {pid for worker in rig.workers if release.runs_in(worker) for pid in worker.pids()}
    assert {start.pid in old_pids for start in rig.history("start")} == {True, False}
    assert stored_format(rig) == 1


NEW_DATA = """
    def work(name):
        note("start", name=name)

    aged = actor(work, actor_name="aged", middleware=[Deduplicate("aged"), UniqueJob("k")], max_age=600_000)
    debounced = actor(work, actor_name="debounced", middleware=[Debounce(0.2)])
"""


def test_an_old_worker_finishes_a_job_with_copies(redis_rig, release):
    rig = redis_rig
    rig.deploy(kinds=(), more=NEW_DATA)
    rig.app.broker.enqueue(rig.app.aged.send("aged"))
    assert rig.redis.keys(rig.store_key("copies:*"))
    old = release.start(rig, threads=1)

    rig.wait_for("start", name="aged")
    rig.wait_until(lambda: not rig.leftovers())
    assert complaints(old) == []


def test_an_edit_does_not_swallow_a_job_that_the_other_version_has_scheduled(redis_rig, release, order):
    rig = redis_rig
    rig.deploy(kinds=(), more=NEW_DATA)
    if order[0] == "new":
        release.start(rig)
        rig.app.debounced.send_with_options(args=["scheduled"], delay=4000)
    else:
        rig.start()
        program = f"import {rig.module} as app; app.debounced.send_with_options(args=['scheduled'], delay=4000)"
        subprocess.run(
            [sys.executable, "-c", program], cwd=rig.folder, env=rig.environment(**release.env(rig)), check=True
        )
    rig.app.debounced.send("edit")

    assert [start.name for start in rig.wait_for("start", 2)] == ["edit", "scheduled"]
