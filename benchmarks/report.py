"""The tables: which figures to show, and the target for each."""

from collections.abc import Callable, Iterator
from itertools import chain
from statistics import median
from typing import NamedTuple

from tests.support.provider import LIMITERS

from .console import BACKLOGS
from .peers import Figures
from .rig import BULLMQ, DOCKET, FAIR, OURS, STOCK

#: By workload, then by contender or size: the figures of each run.
Results = dict[str, dict[str, list[Figures]]]
FEW, SMALL, LARGE, EMPTY_SCRIPTS = "1000", "100000", "1000000", "empty scripts"
NAMES = {OURS: "dq_middleware", STOCK: "Dramatiq, tuned", DOCKET: "pydocket", SMALL: "100,000", LARGE: "1,000,000"}
NAMES |= {
    FAIR: "with `FairShare`",
    BULLMQ: "BullMQ",
    "redis": "Redis broker",
    "rabbitmq": "RabbitMQ broker",
    FEW: "1,000",
}


class Target(NamedTuple):
    text: str
    #: Takes the medians by column, and all results.
    holds: Callable[[dict[str, float], Results], bool]


class Row(NamedTuple):
    text: str
    workload: str
    figure: str
    digits: int
    target: Target | None = None


def values(results: Results, workload: str, column: str, figure: str) -> list[float]:
    columns = results.get(workload, {})
    runs = chain(*columns.values()) if column == EMPTY_SCRIPTS else columns.get(column, [])
    return [run[figure] for run in runs if figure in run]


def _own(medians: dict[str, float]) -> list[float]:
    return [value for column, value in medians.items() if column not in (STOCK, DOCKET, BULLMQ)]


def at_most(bound: float) -> Target:
    return Target(f"≤ {bound:g}", lambda medians, _: max(_own(medians)) <= bound)


def at_least(bound: float) -> Target:
    return Target(f"≥ {bound:g}", lambda medians, _: min(_own(medians)) >= bound)


def as_with_no_backlog(figure: str) -> Target:
    def holds(medians: dict[str, float], results: Results) -> bool:
        return max(medians.values()) <= median(values(results, "no_backlog", OURS, figure) or [0]) + 10

    return Target("within 10 of none", holds)


FLAT = Target("flat (≤ 1.25 times)", lambda medians, _: medians[LARGE] <= 1.25 * medians[SMALL])
QUARTER = Target("≤ 1/4 of Dramatiq's", lambda medians, _: medians[OURS] <= medians[STOCK] / 4)
AS_CHEAP_AS_BULLMQ = Target(
    "≤ BullMQ's, and twice that without",
    lambda medians, _: BULLMQ not in medians or max(medians[FAIR], medians[OURS] / 2) <= medians[BULLMQ],
)
AS_QUICK_AS_BARE = Target("≥ 1 with `FairShare`", lambda medians, _: medians[FAIR] >= 1)


def never_over(workload: str, limit: int) -> Target:
    def holds(_: dict[str, float], results: Results) -> bool:
        return max(most for column in (OURS, FAIR) for most in values(results, workload, column, "most")) <= limit

    return Target(f"≤ {limit} in every run", holds)


BESIDE_BULLMQ = [
    Row("4,000 jobs at 500 a second: drain time over the ideal 7 s", "busy_limit", "drain", 3, at_most(1.05)),
    Row("the same: most starts in any second", "busy_limit", "most", 0, never_over("busy_limit", 500)),
    Row("the same: Redis's CPU a job, with the send and the broker's, µs", "busy_limit", "cpu", 0, AS_CHEAP_AS_BULLMQ),
    Row("the same: Redis commands a job, with those in scripts", "busy_limit", "commands", 0),
    Row("the same without the broker's", "busy_limit", "own commands", 0, at_most(45)),
    Row("a limit that never binds: empty jobs a second", "never_binds", "speed", 0),
    Row("the same over bare Dramatiq", "never_binds", "over bare", 2, AS_QUICK_AS_BARE),
]
FAIRNESS = [
    Row(
        "a new tenant behind 15,000 jobs: ms to its start, the longest of 10", "fairness", "new tenant", 0, at_most(300)
    ),
    Row("weights 1, 3, 1 with costs 1, 4, 2: points off the shares", "fairness", "costs", 1, at_most(3)),
    Row("no guard, jobs of 500 and of 50 ms: points off half the time", "fairness", "threads", 1, at_most(3)),
]


def in_every_run(workload: str, figure: str, bound: float) -> Target:
    return Target(f"≤ {bound:,} in every run", lambda _, results: max(values(results, workload, OURS, figure)) <= bound)


SHARED_QUOTA = [
    Row(
        "jobs and callers on 100 per second: most starts in any second",
        "callers",
        "most",
        0,
        in_every_run("callers", "most", 100),
    ),
    Row("60 callers per second: their longest wait, s", "callers", "longest wait", 2, at_most(1)),
    Row("the same: quota used, %", "callers", "used", 0),
    Row("150 callers per second: their share, %", "callers", "share", 1),
    Row("estimates of four times the cost, calls of 20 ms: quota used, %", "real_costs", "used", 1, at_least(85)),
    Row("the same: most tokens in any second", "real_costs", "most", 0, in_every_run("real_costs", "most", 10_000)),
    Row("the same: calls that the provider refused, of about 2,600", "real_costs", "refused", 0),
    Row("the same without `report_cost`: quota used, %", "real_costs", "unreported", 0),
    Row("with `report_cost`, and calls of 50 ms: quota used, %", "real_costs", "slow", 1, at_least(85)),
    Row("an uncontended `acquire` on a rate limit: round trips", "acquiring", "trips", 2, at_most(1)),
    Row("the same: µs", "acquiring", "time", 0),
    Row("10 callers wait: Redis calls per second", "acquiring", "10 waiting", 1),
    Row("1,000 callers wait: Redis calls per second", "acquiring", "1000 waiting", 1),
]
ADAPTIVE = [
    Row("`max=100` against 30 per second: quota used, %", "adaptive", "used", 0, at_least(75)),
    Row("the same: calls refused, %", "adaptive", "refused", 1, at_most(3)),
    Row("the provider doubles: seconds until the working limit is 90% of it", "adaptive", "follows", 0),
    Row("without `adaptive`: quota used, %", "adaptive", "fixed used", 0),
    Row("the same: calls refused, %", "adaptive", "fixed refused", 1),
]
SATURATED = [
    Row("`FairShare` and a rate limit, one job claimed a call: jobs a second", "saturation", "one", 0),
    Row("the same with eight a call", "saturation", "eight", 0),
    Row("five layers, with another broker: jobs a second", "saturation", "five layers", 0),
    Row("Redis was busy for at least this % of each run", "saturation", "busy", 0),
]
BESIDE_PEERS = [
    Row("1,000 jobs at 100 a second: drain time over the ideal 9 s", "rate", "drain", 3, at_most(1.02)),
    Row("the same: most starts in any second", "rate", "most", 0, never_over("rate", 100)),
    Row("the same: Redis round trips a job, with the send and the broker's", "rate", "trips", 1, at_most(6)),
    Row("the same: broker deliveries a job", "rate", "deliveries", 1, at_most(1)),
    Row("the same: pairs of jobs out of order, %", "rate", "disorder", 1, at_most(2)),
    Row("300 jobs of 10 ms on one lock: drain time over the ideal 3 s", "lock", "drain", 2, at_most(1.1)),
    Row("90 jobs of 100 ms on 3 slots: drain time over the ideal 3 s", "slots", "drain", 2, at_most(1.1)),
    Row("a lock and a 60 s rate limit, uncontended: round trips a job", "cost", "uncontended trips", 0, at_most(2)),
    Row("the same: µs a job", "cost", "uncontended time", 0, QUARTER),
]
ALONE = [
    Row("a rate limit alone: round trips a job", "cost", "rate_alone trips", 0, at_most(1)),
    Row("six layers: round trips a job", "cost", "six_layers trips", 0, at_most(2)),
    Row("bare Dramatiq: empty jobs a second", "throughput", "bare", 0),
    Row("an actor with no layers, over that", "throughput", "no layers", 2, at_least(0.97)),
    Row("an actor with five layers, over that", "throughput", "five layers", 2, at_least(0.6)),
    Row("Redis's CPU for a bare job, with its send, µs", "throughput", "bare cpu", 0),
    Row("the same with five layers, µs", "throughput", "five cpu", 0),
    Row("an idle process: Redis calls a second beyond Dramatiq's", "idle", "calls", 1, at_most(2)),
    Row("an idle worker: latest start of 10 due jobs, ms", "idle", "latest", 0, at_most(20)),
    Row("the same behind 4,000 broker jobs of 50 ms", "behind_the_broker", "latest", 0, at_most(70)),
    Row("woken jobs that the busier of 2 processes ran, %", "spread", "busier", 0, at_most(60)),
    Row("`Timeout` of a busy loop: ms past the deadline", "timeouts", "busy_loop", 0, at_most(200)),
    Row("of `time.sleep`", "timeouts", "long_sleep", 0, at_most(200)),
    Row("of a silent socket", "timeouts", "silent_socket", 0, at_most(200)),
    Row("of a coroutine", "timeouts", "coroutine", 0, at_most(200)),
    Row('of a regex that holds the GIL, with `isolation="process"`', "timeouts", "regex", 0, at_most(200)),
    Row("a call to a warm child process, µs", "cost", "in_child time", 0, at_most(2000)),
    Row("the test kit: an hour of jobs at 5 a minute, s", "kit", "seconds", 2, at_most(1)),
    Row("no backlog: ms until a tenant's job starts", "no_backlog", "other tenant", 0),
    Row("no backlog: ms that a delayed message is late", "no_backlog", "delayed message", 0),
]


def _backlog_rows(text: str, workload: str, most_bytes: int = 400) -> list[Row]:
    return [
        Row(f"{text}: bytes a job beyond its message", workload, "bytes", 0, at_most(most_bytes)),
        Row("the same: Redis's CPU to put a job to wait, µs", workload, "enter cpu", 0, FLAT),
        Row("the same: Redis's CPU to wake and finish it, µs", workload, "wake cpu", 0, FLAT),
        Row("the same: a worker process's memory, MB", workload, "worker memory", 0, FLAT),
        Row("the same: longest script, ms", workload, "longest script", 1, at_most(5)),
    ]


def _latency_row(text: str, figure: str) -> Row:
    return Row(f"the same: {text}", "one_key", figure, 0, as_with_no_backlog(figure))


AT_SCALE = [
    *_backlog_rows("jobs waiting on one key", "one_key"),
    _latency_row("ms until another tenant's job starts", "other tenant"),
    _latency_row("ms that a delayed message is late", "delayed message"),
    *_backlog_rows("keys with one waiting job each", "many_keys"),
    *_backlog_rows("tenants with ten jobs, slots of their own and a shared limit", "many_tenants", 500),
    Row("jobs that the first release has left: seconds to move them", "migration", "seconds", 0),
    Row("the same: ms until another tenant's job starts meanwhile", "migration", "other tenant", 0),
    Row("the same: longest script, ms", "migration", "longest script", 1),
    Row("starts in a day of `RateLimited(1_000_000, 86400)`: kB a key", "daily_limit", "kilobytes", 0, at_most(100)),
    Row("the same: longest script, ms", "daily_limit", "longest script", 1, at_most(5)),
]
AS_QUICK = Target("≤ twice, or 5 ms more", lambda medians, _: medians[LARGE] <= max(2 * medians[FEW], medians[FEW] + 5))
OPERATING = [
    Row("`status`, ms", "operating", "status", 0, AS_QUICK),
    Row("`why` for a waiting job", "operating", "why", 1, AS_QUICK),
    Row("`why` for an unknown id", "operating", "why unknown", 1, AS_QUICK),
    Row("`why` for the start of an id", "operating", "why start", 0, AS_QUICK),
    Row("`waiting list`", "operating", "list", 1, AS_QUICK),
    Row("the same for an actor with 1,000 jobs", "operating", "list actor", 1, AS_QUICK),
    Row("the same for a tenant with ten", "operating", "list tenant", 1, AS_QUICK),
    Row("a scrape of the gauges", "operating", "gauges", 0, AS_QUICK),
    Row("longest script of those reads, ms", "operating", "longest read", 1, at_most(5)),
    Row("`waiting cancel` for a tenant with ten jobs, ms", "operating", "cancel tenant", 0),
    Row("longest script of a limit, pause, cancel, move and requeue, ms", "operating", "longest change", 1, at_most(5)),
]
MANY_CONTROLS = [
    Row(
        "a limit for each of 100,000 customers: jobs per second, over none", "many_controls", "speed", 2, at_least(0.95)
    ),
    Row("the same: Redis's CPU for a job, over none", "many_controls", "cpu", 2),
    Row("the same: ms to set one", "many_controls", "set", 1),
    Row("the same: `status`, ms", "many_controls", "status", 0),
]
CONSOLE = [
    *(
        Row(text, "console", figure, 0, at_most(200))
        for text, figure in [
            ("the overview, ms", "overview"),
            ("a key", "key"),
            ("an actor", "actor"),
            ("a job", "job"),
            ("the dead letters", "dead"),
            ("the controls and the log", "controls"),
            ("the slowest of ten other pages and searches", "other"),
            ("page 400 of the waiting jobs, which is the last that opens", "last page"),
            ("the slowest first answer of any of these, and of the two below", "first answer"),
        ]
    ),
    Row("a search for the start of an id, until it has read every id", "console", "search start", 0),
    Row("the question before a cancel of a key's jobs, until it has counted them", "console", "question", 0),
    Row("longest script, ms", "console", "longest script", 1),
    Row("one tab on the overview: Redis's CPU, ms per second", "console", "one tab", 1),
    Row("ten such tabs: Redis's CPU, over one tab's", "console", "ten tabs", 2, at_most(1.25)),
    Row("the same: its commands, over one tab's", "console", "ten tabs commands", 2, at_most(1.25)),
    Row("ten tabs on ten different pages: Redis's CPU, over one tab's", "console", "different tabs", 2),
]
FLOORS = [
    Row("one thread that sleeps 10 ms and calls one, 300 times: over 3 s", "lock_floor", "drain", 2),
    Row("a job that calls two: µs", "cost", "timed_calls time", 0),
    Row("the same: jobs a second, over bare Dramatiq", "throughput", "two calls", 2),
]
TABLES = [
    (BESIDE_PEERS, [OURS, STOCK, DOCKET]),
    (BESIDE_BULLMQ, [FAIR, OURS, BULLMQ]),
    (FAIRNESS, ["redis", "rabbitmq"]),
    (SHARED_QUOTA, [OURS]),
    (ADAPTIVE, list(LIMITERS)),
    (ALONE, [OURS]),
    (SATURATED, [OURS]),
    (AT_SCALE, [SMALL, LARGE]),
    (OPERATING, [FEW, LARGE]),
    (MANY_CONTROLS, [OURS]),
    (CONSOLE, list(BACKLOGS)),
    (FLOORS, [EMPTY_SCRIPTS]),
]


def _cell(runs: list[float], digits: int) -> str:
    if not runs:
        return ""
    middle, low, high = (f"{value:,.{digits}f}" for value in (median(runs), min(runs), max(runs)))
    return middle if low == high else f"{middle} ({low} to {high})"


def markdown(results: Results) -> Iterator[str]:
    for rows, columns in TABLES:
        measured = [row for row in rows if row.workload in results]
        if measured:
            yield f"\n| | {' | '.join(NAMES.get(column, column) for column in columns)} | target |"
            yield "|---" * (len(columns) + 2) + "|"
        for row in measured:
            runs = {column: values(results, row.workload, column, row.figure) for column in columns}
            medians = {column: median(each) for column, each in runs.items() if each}
            verdict = row.target and row.target.text + ("" if row.target.holds(medians, results) else ": **missed**")
            cells = [row.text, *(_cell(each, row.digits) for each in runs.values()), verdict or ""]
            yield f"| {' | '.join(cells)} |"
