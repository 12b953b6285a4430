"""The tables of `make bench`: the figures by which a user would choose a tool."""

from .report import Results, Row, Target, at_least, at_most, values
from .rig import BULLMQ, DOCKET, FAIR, OURS, STOCK


def never_over(workload: str, limit: int) -> Target:
    def holds(_: dict[str, float], results: Results) -> bool:
        return max(most for column in (OURS, FAIR) for most in values(results, workload, column, "most")) <= limit

    return Target(f"≤ {limit} in every run", holds)


_RATE, _BUSY = "1,000 jobs at 100 per second", "4,000 jobs at 500 per second"

SPEED = [
    Row("plain Dramatiq: empty jobs per second", "throughput", "bare", 0),
    Row("no layers: speed relative to plain Dramatiq", "throughput", "no layers", 2, at_least(1.8)),
    Row("one rate limit: speed relative to plain Dramatiq", "throughput", "rate", 2, at_least(1.2)),
    Row("five layers: speed relative to plain Dramatiq", "throughput", "five layers", 2, at_least(0.65)),
    Row("`FairShare` and a rate limit: speed relative to plain Dramatiq", "throughput", "fair", 2, at_least(1.2)),
    Row("BullMQ with a rate limit: speed relative to plain Dramatiq", "throughput", "bullmq", 2),
    Row("five layers, jobs of 20 ms: speed relative to plain Dramatiq", "ordinary_jobs", "five layers", 2),
    Row("no layers, every job fails: time relative to plain Dramatiq", "failures", "time", 2, at_most(1.3)),
    Row("no layers: speed relative to `history=0`", "recording", "no layers", 2, at_least(0.95)),
    Row("no layers: CPU per job of workers and Redis, relative to `history=0`", "recording", "no layers cpu", 2),
    Row("`FairShare` and a rate limit: speed relative to `history=0`", "recording", "fair", 2, at_least(0.95)),
    Row("`FairShare` and a rate limit: CPU per job, relative to `history=0`", "recording", "fair cpu", 2),
    Row("one rate limit: Redis CPU per job, relative to BullMQ", "throughput", "rate cpu over bullmq", 2, at_most(0.8)),
    Row(
        "`FairShare`, a rate limit and `send_many`: Redis CPU per job, relative to BullMQ with `addBulk`",
        "throughput", "fair cpu over bullmq", 2, at_most(1.2),
    ),
    Row("`send_many`, one rate limit: speed relative to a loop of `send`", "sending", "rate", 1, at_least(4)),
    Row("`send_many`, `Deduplicate`: speed relative to a loop of `send`", "sending", "deduplicate", 1, at_least(4)),
    Row("`send_many`, `FairShare`: speed relative to a loop of `send`", "sending", "fair", 1, at_least(4)),
]  # fmt: skip
BESIDE_PEERS = [
    Row(f"{_RATE}: time to start them all, divided by the ideal 9 s", "rate", "drain", 3, at_most(1.02)),
    Row(f"{_RATE}: most starts in any second", "rate", "most", 0, never_over("rate", 100)),
    Row(f"{_RATE}: Redis round trips per job, including the send and the broker", "rate", "trips", 1, at_most(6)),
    Row(f"{_RATE}: pairs of jobs that started out of order, %", "rate", "disorder", 1, at_most(2)),
    Row(
        "300 jobs of 10 ms on one lock: time to run them all, divided by the ideal 3 s",
        "lock",
        "drain",
        2,
        at_most(1.12),
    ),
    Row(
        "90 jobs of 100 ms on 3 slots: time to run them all, divided by the ideal 3 s",
        "slots",
        "drain",
        2,
        at_most(1.05),
    ),
]
BESIDE_BULLMQ = [
    Row(f"{_BUSY}: time to start them all, divided by the ideal 7 s", "busy_limit", "drain", 3, at_most(1.03)),
    Row(f"{_BUSY}: most starts in any second", "busy_limit", "most", 0, never_over("busy_limit", 500)),
]
TABLES = [(SPEED, [OURS]), (BESIDE_PEERS, [OURS, STOCK, DOCKET]), (BESIDE_BULLMQ, [FAIR, OURS, BULLMQ])]
