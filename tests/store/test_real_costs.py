"""Reported costs against a plain list of what each start has really cost."""

from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from dq_middleware.core.costs import RateStart
from dq_middleware.quotas.cost_reports import CostReport

from .model import MILLISECOND, SECOND, ClockedStore, rate, seeded

STEP = st.one_of(
    st.tuples(st.just("start"), st.integers(0, 60)),
    st.tuples(st.just("report"), st.integers(0, 8), st.integers(0, 90)),
    st.tuples(st.just("pass"), st.sampled_from([10, 500, 3000, 9990])),
)


def start(redis, rule):
    answer = redis.admit(redis.arrival(), [rule])
    if answer.verdict != "run":
        return None
    return CostReport(redis.store, RateStart(rule, None, True, int(answer.granted_at)), "", is_caller=False)


def report(cost_report, cost):
    cost_report.set(cost * 1000)
    cost_report.send()


def test_a_start_is_allowed_exactly_when_the_real_costs_leave_room(store_client, examples):
    @seeded(max_examples=examples)
    @given(st.lists(STEP, min_size=20, max_size=60), st.booleans())
    def check(steps, repeats):
        # For each start, the time at which each unit of its cost was counted.
        starts = []
        with closing(ClockedStore(store_client, repeats=repeats)) as redis:
            for step, *values in steps:
                if step == "pass":
                    redis.now += values[0] * MILLISECOND
                elif step == "start":
                    used = sum(redis.now - at < 10 * SECOND for _, units in starts for at in units)
                    started = start(redis, rate("api", 100, 10, values[0], action="s"))
                    assert bool(started) == (used + values[0] <= 100)
                    starts += [(started, [redis.now] * values[0])] * bool(started)
                elif starts:
                    cost_report, units = starts[-1 - values[0] % len(starts)]
                    report(cost_report, values[1])
                    units[:] = (units + [redis.now] * values[1])[: values[1]]

    check()


def test_refunds_far_back_keep_the_log_short_and_free_nothing_early(redis):
    began, reports = redis.now, []
    for _ in range(1000):
        reports.append(start(redis, rate("api", 4000, 10, 4, action="s")))
        redis.now += 5 * MILLISECOND
    for each in reports[:500]:
        report(each, 1)

    assert redis.client.llen(f"{redis.connection.prefix}r10000000:api") < 110
    for seconds, used in ((5, 2500), (11.2525, 2249), (12.5025, 1996), (14.0025, 796)):
        redis.now = began + round(seconds * SECOND)
        assert start(redis, rate("api", 4000, 10, 4001 - used, action="s")) is None
        # A merged bucket has at most 50 ms of starts.
        report(start(redis, rate("api", 4000, 10, 4000 - used - 40, action="s")), 0)
