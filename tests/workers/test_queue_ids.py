"""Two queues whose short ids are the same."""

COLLIDING = """
    @dramatiq.actor(queue_name=os.environ.get("SERVES", "tenant-1845"), middleware=[RateLimited(2, 1)])
    def job(n):
        note("start", n=n, queue=current_job().message.queue_name, serves=os.environ["SERVES"])
"""
TENANTS = ("tenant-1845", "tenant-3001")


def test_queues_with_one_id_keep_their_jobs_apart(redis_site):
    site = redis_site
    app = site.load(COLLIDING)
    workers = [site.start(processes=1, env={"SERVES": queue}) for queue in TENANTS]
    for n in range(10):
        app.broker.enqueue(app.job.message(n).copy(queue_name=TENANTS[n % 2]))
    starts = site.wait_for("start", 10)
    site.wait_until_clean()

    assert [(start.queue, start.serves) for start in starts] == [(TENANTS[start.n % 2],) * 2 for start in starts]
    assert ["Traceback" in worker.log() for worker in workers] == [False, False]


def test_a_job_that_waits_under_a_shared_id_is_moved_to_its_own_queue(redis_site):
    site = redis_site
    app = site.load(COLLIDING.replace("RateLimited(2, 1)", "RateLimited(1, 3)"))
    first = site.start(processes=1, env={"SERVES": TENANTS[0]})
    for n in range(2):
        app.job.send(n)
    site.wait_until(lambda: site.waiting() == 1)
    first.kill()
    app.broker.flush(TENANTS[1])
    app.broker.join(TENANTS[1], timeout=60_000)
    site.start(processes=1, env={"SERVES": TENANTS[1]})
    site.wait_until(lambda: [route[:1] for route in site.redis.hkeys(site.store_key("room:waiting"))] == [b"."])
    site.start(processes=1, env={"SERVES": TENANTS[0]})

    assert {start.serves for start in site.wait_for("start", 2)} == {TENANTS[0]}
