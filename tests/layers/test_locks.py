import pytest

from dq_middleware import ConcurrencyLimit, RateLimited, UniqueJob, WithoutOverlapping, current_job

from .timelines import actor_with, failing_if, play, taking, through


# A send is (when, how long the job takes, its key).
@pytest.mark.parametrize(
    ("layer", "sends", "starts"),
    [
        (UniqueJob(), [(0, 10), (5, 0), (11, 0)], [0, "skipped", 11]),
        (UniqueJob(), [(0, 5000), (4999, 0)], [0, "skipped"]),
        (UniqueJob("{key}"), [(0, 10, "a"), (1, 0, "a"), (1, 0, "b")], [0, "skipped", 1]),
        (UniqueJob(on_blocked="wait"), [(0, 10), (1, 10), (2, 10)], [0, 10, 20]),
        (WithoutOverlapping("k", 300), [(0, 400), (299, 0), (300, 0)], [0, "skipped", 300]),
        (WithoutOverlapping("k"), [(0, 5000), (4999, 0)], [0, "skipped"]),
        (WithoutOverlapping("k", release_after=5, on_blocked="wait"), [(0, 60), (1, 0)], [0, 5]),
        (ConcurrencyLimit(2), [(0, 20), (0, 10), (0, 5), (0, 0)], [0, 0, 10, 15]),
        (ConcurrencyLimit(2, on_blocked="skip"), [(0, 20), (0, 10), (5, 0), (15, 0)], [0, 0, "skipped", 15]),
        (ConcurrencyLimit(1, key="{key}"), [(0, 10, "a"), (1, 0, "b"), (1, 0, "a")], [0, 1, 10]),
    ],
)
def test_starts(dq, layer, sends, starts):
    assert play(dq, actor_with([layer], taking(dq)), sends) == starts


def test_no_key_means_the_actors_name_and_both_kinds_share_their_locks(dq):
    actors = [actor_with([UniqueJob()], name="report"), actor_with([WithoutOverlapping("report")])]
    actors.append(actor_with([UniqueJob()]))
    with dq.hold_lock("report"):
        for actor in actors:
            actor.send()
        dq.drain()

    assert [job.state for job in dq.jobs()] == ["skipped", "skipped", "completed"]


@pytest.mark.parametrize("between", [[], [through]], ids=["neighbours", "parted"])
def test_a_job_never_blocks_on_its_own_lock(dq, between):
    layers = [UniqueJob("k", on_blocked="wait"), *between, WithoutOverlapping("k", on_blocked="wait")]

    assert play(dq, actor_with(layers, taking(dq)), [(0, 10), (1, 10), (2, 0)]) == [0, 10, 20]


@pytest.mark.parametrize("layer", [UniqueJob(), ConcurrencyLimit(1, on_blocked="skip")])
def test_a_job_that_fails_lets_go(dq, layer):
    assert play(dq, actor_with([layer], failing_if), [0, 0]) == [0, 0]


def test_a_job_past_release_after_is_logged_and_cannot_free_its_successors_lock(dq, caplog):
    def overrunning():
        dq.advance(6)
        held.__enter__()

    held = dq.hold_lock("k")
    actor_with([WithoutOverlapping("k", release_after=5)], overrunning).send()

    assert play(dq, actor_with([UniqueJob("k")]), [7]) == ["skipped"]
    assert "lost its lock on key 'k'" in caplog.text


def test_the_fence_rises_with_each_holder(dq):
    locked, unlocked = (actor_with(layers, lambda: current_job().fence) for layers in ([UniqueJob()], [through]))
    for actor in (locked, locked, locked, unlocked):
        actor.send()
    dq.drain()

    first, second, third, none = (job.result for job in dq.jobs())
    assert first < second < third
    assert none is None


def test_jobs_that_take_two_locks_in_opposite_orders_all_run(dq):
    locks = [UniqueJob(key, on_blocked="wait") for key in "ab"]
    forwards, backwards = actor_with(locks, taking(dq)), actor_with(locks[::-1], taking(dq))
    for actor in (forwards, backwards) * 3:
        actor.send(10)
    dq.advance(100)

    assert [job.starts for job in dq.jobs()] == [[n * 10] for n in range(6)]


def test_a_job_that_waited_for_a_limit_is_skipped_if_its_lock_is_held_by_then(dq):
    actor = actor_with([WithoutOverlapping("import:{key}"), RateLimited(2, 60)], taking(dq))
    sends = [(0, 0, 1), (0, 0, 2), (0, 10, 3), (0, 0, 3), (0, 0, 4)]

    assert play(dq, actor, sends) == [0, 0, 60, "skipped", 60]
