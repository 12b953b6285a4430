"""A start counts for a whole window from when its job really began, however the reports are grouped into calls."""

from collections import defaultdict

from hypothesis import example, given
from hypothesis import strategies as st

from dq_middleware.store.requests import LateStart

from .model import MILLISECOND, SECOND, ClockedStore, rate, seeded

MOST, STEP = 100, 10 * MILLISECOND
# Each is granted one step after the one before: its cost, the steps by which it is late, and the call that reports it.
starts = st.lists(st.tuples(st.integers(1, 7), st.integers(0, 4), st.integers(0, 1)), min_size=2, max_size=6)


@seeded(max_examples=60)
@given(starts)
@example([(4, 2, 0), (5, 2, 0), (1, 0, 0)])
def test_late_starts_of_any_costs_leave_the_window_when_they_should(store_client, starts):
    redis, calls, began = ClockedStore(store_client), [defaultdict(list), defaultdict(list)], []
    first = redis.now

    def admit(cost):
        return redis.admit(redis.arrival(), [rate("a", MOST, 1, cost, action="f")]).verdict

    for cost, late, call in starts:
        assert admit(cost) == "run"
        began.append((redis.now + late * STEP, cost))
        calls[call][rate("a", MOST, 1, cost).encode()].append(LateStart(redis.now, began[-1][0], SECOND))
        redis.now += STEP
    redis.now += 4 * STEP
    for call in filter(None, calls):
        redis.store.correct_starts(call)

    for ended in range(first, max(began)[0], STEP):
        redis.now = ended + SECOND
        assert admit(MOST + 1 - sum(cost for at, cost in began if at > ended)) != "run"
    redis.close()


@seeded(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=12), min_size=1, max_size=3))
def test_jobs_that_were_granted_together_leave_the_window_one_by_one(store_client, groups):
    """Each group is granted at one time, and has the milliseconds by which each of its jobs is late."""
    redis, late = ClockedStore(store_client), []
    first, limit = redis.now, rate("a", MOST, 1, action="f")

    def has_room_for(cost):
        rule = rate("a", MOST, 1, cost, action="f")
        answer = redis.admit(redis.arrival(), [rule])
        if answer.verdict == "run":
            redis.store.release(answer.unused([rule.encode()]))
        return answer.verdict == "run"

    for group in groups:
        for milliseconds in group:
            assert redis.admit(redis.arrival(), [limit]).verdict == "run"
            late.append(LateStart(redis.now, redis.now + milliseconds * MILLISECOND, SECOND))
        redis.now += STEP
    redis.now += 4 * STEP
    redis.store.correct_starts({limit.encode(): late})

    for ended in range(first, max(each.by_grant for each in late), MILLISECOND):
        redis.now = ended + SECOND
        left = sum(each.by_grant > ended for each in late)
        assert (has_room_for(MOST + 1 - left), has_room_for(MOST - left)) == (False, True)
    redis.close()
