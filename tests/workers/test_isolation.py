"""`Timeout(isolation="process")` on real workers: what it stops, what crosses over, and what it leaves behind."""

import os
import signal

import dramatiq
import pytest
from dramatiq.results import ResultFailure

from tests.support.processes import all_processes
from tests.support.site import WITH_RESULTS

ISOLATED = """
    import logging, re, subprocess, sys

    @actor
    def failed(message, error):
        note("failure", name=message["actor_name"], **error)

    def isolated(seconds=60, layers=(), max_retries=0, **options):
        middleware = [*layers, Timeout(seconds, isolation="process")]
        return actor(middleware=middleware, max_retries=max_retries, on_failure="failed", **options)

    def hold_the_gil():
        sleeper = subprocess.Popen(["sleep", "300"])
        note("holding", group=os.getpgrp(), sleeper=sleeper.pid)
        re.match(r"(a+)+$", "a" * 100 + "b")
"""


def processes_in(group):
    """By id, each one's parent. Zombies do not count, since whether they are reaped is up to the machine's init."""
    return {pid: each.parent for pid, each in all_processes().items() if each.group == group and not each.is_zombie}


def test_a_regex_that_holds_the_gil_is_killed_with_its_children_before_its_lock_is_free(site):
    app = site.load(
        ISOLATED
        + """
    @isolated(2, [UniqueJob("stock")])
    def regex():
        hold_the_gil()

    @isolated(60, [UniqueJob("stock", on_blocked="wait")])
    def follows():
        try:
            os.kill(first_pid := int(open("first").read()), 0)
        except ProcessLookupError:
            note("followed", after=first_pid)
    """
    )
    site.start(processes=1)
    app.regex.send()
    (holding,) = site.wait_for("holding")
    (site.folder / "first").write_text(str(holding.pid))
    app.follows.send()
    (failure,) = site.wait_for("failure")

    assert (failure.name, failure.type) == ("regex", "JobTimeoutError")
    assert site.wait_for("followed")[0].after == holding.pid
    site.wait_until(lambda: not processes_in(holding.group))


def test_other_jobs_go_on_beside_a_child_and_no_child_outlives_a_killed_worker(redis_site):
    site = redis_site
    app = site.load(ISOLATED + "\n    regex, plain = isolated(300)(hold_the_gil), actor(note)")
    (worker,) = site.start(processes=1).pids()
    app.regex.send()
    (holding,) = site.wait_for("holding")
    app.plain.send("went on")
    site.wait_for("went on")
    assert set(processes_in(holding.group)) == {holding.pid, holding.sleeper}

    os.kill(worker, signal.SIGKILL)
    site.wait_until(lambda: not processes_in(holding.group))


def test_results_and_the_job_cross_over_to_one_warm_child_and_layers_stay_in_the_worker(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    from dataclasses import dataclass
    from decimal import Decimal
    from dramatiq.middleware import CurrentMessage

    broker.add_middleware(CurrentMessage())

    def layer(job, next):
        note("layer", fence=job.fence)
        return [next(job), "seen by the layer"]

    def describe():
        job = current_job()
        note("job", fence=job.fence, path=os.environ["PYTHONPATH"], group=os.getpgrp())
        return [job.name, job.attempt, CurrentMessage.get_current_message().message_id, repr(job.arguments)]

    LAYERS = [UniqueJob(on_blocked="wait"), Timeout(60, isolation="process"), layer]

    @actor(middleware=LAYERS)
    def plain(text, count=2):
        return describe()

    @actor(middleware=LAYERS)
    async def coroutine():
        await asyncio.sleep(0)
        return describe()

    @dataclass
    class Invoice(Dispatchable, middleware=LAYERS, queue_name=QUEUE):
        total: Decimal

        def handle(self):
            return describe()
    """,
        setup=WITH_RESULTS,
    )
    worker = site.start(processes=1, threads=1)
    large = "é" * 200_000
    sent = {
        "plain": (app.plain.send(large), {"text": large, "count": 2}),
        "coroutine": (app.coroutine.send(), {}),
        "Invoice": (app.Invoice.dispatch(app.Decimal("1.10")), {"total": app.Decimal("1.10")}),
    }
    for name, (message, arguments) in sent.items():
        result = message.get_result(block=True, timeout=60_000)
        assert result == [[name, 1, message.message_id, repr(arguments)], "seen by the layer"]

    layers, jobs = site.history("layer"), site.history("job")
    assert [job.fence for job in jobs] == [layer.fence for layer in layers] != [None] * 3
    assert {layer.pid for layer in layers} == set(worker.pids())
    (child,) = {job.pid for job in jobs}
    assert child not in worker.pids()
    assert jobs[0].path == site.environment()["PYTHONPATH"]
    assert worker.stop() == 0
    assert processes_in(jobs[0].group) == {}


def test_exceptions_cross_over_with_their_tracebacks(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    import threading

    class Declined(Exception):
        def __init__(self, card, *, code):
            super().__init__(f"{card} was declined")
            self.code = code

    def inspects(job, next):
        try:
            next(job)
        except Declined as error:
            note("caught", code=error.code, cause=repr(error.__cause__))
            raise

    @isolated(layers=[inspects])
    def declined():
        try:
            {}["the cause"]
        except KeyError as error:
            raise Declined("visa", code=51) from error

    @isolated()
    def holds_a_lock():
        raise ValueError("cannot be pickled", threading.Lock())

    @isolated()
    def returns_a_lock():
        return threading.Lock()

    @isolated()
    def snoozes():
        note("snoozer", attempt=current_job().attempt)
        if not os.path.exists("snoozed"):
            open("snoozed", "w").close()
            raise Snooze(0.1)
    """,
        setup=WITH_RESULTS,
    )
    site.start(processes=1, threads=1)
    declined = app.declined.send()
    for actor in (app.holds_a_lock, app.returns_a_lock, app.snoozes):
        actor.send()

    assert [entry.attempt for entry in site.wait_for("snoozer", 2)] == [1, 1]
    failures = {failure.name: failure for failure in site.wait_for("failure", 3)}
    with pytest.raises(ResultFailure, match="Declined: visa was declined"):
        declined.get_result(block=True, timeout=60_000)
    assert [(entry.code, entry.cause) for entry in site.history("caught")] == [(51, "KeyError('the cause')")]
    assert "ValueError: ('cannot be pickled'" in failures["holds_a_lock"].message
    assert "cannot pickle" in failures["returns_a_lock"].message
    for line in ('{}["the cause"]', 'raise Declined("visa", code=51)', 'raise ValueError("cannot be pickled"'):
        assert line in site.logs()


def test_each_log_record_reaches_the_workers_handlers_once_and_whole(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    import threading

    class Notes(logging.Handler):
        def emit(self, record):
            error = record.exc_info and type(record.exc_info[1]).__name__
            note("log", text=record.getMessage(), order=getattr(record, "order", None), error=error)

    logger = logging.getLogger(QUEUE)
    logger.addHandler(Notes())

    @isolated(3)
    def logs():
        logger.debug("below the level")
        logger.info("order %d is 100%% paid", 7, extra={"order": {"id": 7}, "lock": threading.Lock()})
        try:
            1 / 0
        except ZeroDivisionError:
            logger.exception("it failed")
        hold_the_gil()
    """
    )
    worker = site.start(processes=1)
    app.logs.send()
    site.wait_for("failure")

    assert [(entry.text, entry.order, entry.error) for entry in site.history("log")] == [
        ("order 7 is 100% paid", {"id": 7}, None),
        ("it failed", None, "ZeroDivisionError"),
    ]
    assert {entry.pid for entry in site.history("log")} == set(worker.pids())
    site.wait_until(lambda: "JobTimeoutError" in site.logs())
    assert [site.logs().count(text) for text in ("order 7 is 100% paid", "1 / 0")] == [1, 1]


def test_a_child_that_crashes_is_a_failed_attempt_and_the_retry_gets_a_new_one(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    @isolated(max_retries=2, min_backoff=1, max_backoff=1)
    def crashes():
        note("attempt", number=current_job().attempt, group=os.getpgrp())
        if current_job().attempt == 1:
            os.kill(os.getpid(), 9)
        elif current_job().attempt == 2:
            if os.fork() == 0:
                time.sleep(300)
            os._exit(3)
    """
    )
    site.start(processes=1, threads=1)
    app.crashes.send()
    attempts = site.wait_for("attempt", 3)

    assert [attempt.number for attempt in attempts] == [1, 2, 3]
    assert sorted((failure.type, failure.message[:39]) for failure in site.wait_for("failure", 2)) == [
        ("ChildProcessDiedError", "The job's process exited with code 3."),
        ("ChildProcessDiedError", "The job's process was ended by signal 9"),
    ]
    site.wait_until(lambda: not processes_in(attempts[1].group))


def test_a_slow_start_counts_against_no_limit_and_a_child_that_died_idle_is_replaced(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    if os.path.exists("slow"):
        time.sleep(2.5)

    @isolated(1)
    def quick():
        note("ran")
    """,
        setup="""
        broker = setup()
        next(each for each in broker.middleware if isinstance(each, dramatiq.middleware.TimeLimit)).time_limit = 1000
        """,
    )
    site.start(processes=1, threads=1)
    (site.folder / "slow").touch()
    app.quick.send()
    (first,) = site.wait_for("ran")
    site.wait_until(lambda: not app.broker.do_qsize(site.queue))
    (site.folder / "slow").unlink()
    os.kill(first.pid, signal.SIGKILL)
    site.wait_until(lambda: first.pid not in all_processes())
    app.quick.send()

    assert site.wait_for("ran", 2)[1].pid != first.pid
    assert site.history("failure") == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT], ids=lambda number: number.name)
def test_a_job_finishes_when_its_processes_get_a_stop_signal(redis_site, number):
    """systemd signals every process of a service."""
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    import multiprocessing

    @isolated()
    def slow():
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
        note("start", group=os.getpgrp())
        wait_for_gate("end")
        helper.start()
        while helper.is_alive():
            helper.terminate()
            helper.join(0.1)
        note("end")
    """
    )
    worker = site.start(processes=1)
    app.slow.send()
    (start,) = site.wait_for("start")
    before = processes_in(start.group)
    os.killpg(start.group, number)
    os.kill(before[start.pid], number)
    worker.process.terminate()
    site.wait_until(lambda: "Stopping worker process" in worker.log())

    assert processes_in(start.group) == before
    site.open_gate("end")
    assert worker.process.wait(60) == 0
    assert [entry.event for entry in site.history()] == ["start", "end"]


def test_an_interrupted_coroutine_cleans_up_and_does_not_resume_in_the_next_job(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    @isolated()
    async def quick():
        await asyncio.sleep(0.05)
        note("quick", tasks=len(asyncio.all_tasks()))

    @isolated(time_limit=1500)
    async def endless():
        try:
            await asyncio.sleep(300)
        finally:
            note("cleaned up")
    """
    )
    site.start(processes=1, threads=1)
    for actor in (app.quick, app.endless, app.quick):
        actor.send()

    assert [entry.tasks for entry in site.wait_for("quick", 2)] == [1, 1]
    assert [failure.type for failure in site.wait_for("failure")] == ["TimeLimitExceeded"]
    assert len(site.history("cleaned up")) == 1


def test_a_message_with_live_objects_crosses_over_as_the_encoder_allows(redis_site):
    site = redis_site
    app = site.load(
        ISOLATED
        + """
    import datetime, threading

    class Handle:
        def __init__(self, name):
            self.name, self.lock = name, threading.Lock()

    class Encoder(dramatiq.JSONEncoder):
        def encode(self, data):
            args = [{"handle": each.name} if isinstance(each, Handle) else each for each in data["args"]]
            options = {name: value for name, value in data["options"].items() if name not in ("span", "secret")}
            return super().encode(data | {"args": args, "options": options})

        def decode(self, data):
            data = super().decode(data)
            return data | {"args": [Handle(each["handle"]) if "handle" in each else each for each in data["args"]]}

    class Hooks(dramatiq.Middleware):
        def before_process_message(self, broker, message):
            message.options["span"] = threading.Lock()
            if message.args[0] == "day":
                message.kwargs["day"] = message.options["day"] = datetime.date(2030, 1, 2)
            else:
                message.options["secret"] = "for the worker"

    dramatiq.set_encoder(Encoder())
    broker.add_middleware(Hooks())

    @isolated()
    def report(what, day=None):
        options = sorted({"span", "secret", "day", "colour"} & current_job().message.options.keys())
        note("ran", what=getattr(what, "name", what), day=day and day.year, options=options)
    """
    )
    try:
        site.start(processes=1, threads=1)
        for count, what in enumerate(["plain", app.Handle("handle"), "day"], 1):
            app.report.send_with_options(args=(what,), colour="red")
            site.wait_for("ran", count, 30)
    finally:
        dramatiq.set_encoder(dramatiq.JSONEncoder())

    assert [(entry.what, entry.day, entry.options) for entry in site.history("ran")] == [
        ("plain", None, ["colour"]),
        ("handle", None, ["colour"]),
        ("day", 2030, ["colour", "day"]),
    ]
