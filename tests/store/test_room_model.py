"""Guards that wait: whatever workers do, no job is lost, overtaken, left idle or let over a limit."""

from contextlib import closing
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from dq_middleware.store.replies import Claim
from dq_middleware.store.requests import Arrival

from .model import LEASE, MILLISECOND, ROUTES, SECOND, ClockedStore, Limits, lock, rate, seeded, slots

GUARDS = [
    rate("a", 2, 1),
    rate("a", 3, 2),
    *(rate("tokens", 5, 1, cost) for cost in (1, 5)),
    lock("a"),
    lock("b"),
    slots("a", 2),
]
RULES = st.lists(st.sampled_from(GUARDS), min_size=1, max_size=3, unique_by=lambda guard: guard.resource)


@dataclass
class Job:
    arrival: Arrival
    rules: list
    #: It is snoozing until then, or claimed by a worker that died.
    away_until: int = 0
    holder: str = ""
    claim: Claim | None = None
    #: A job that has gone to the back has no place by the time when it was sent.
    has_place: bool = True

    def goes_to_the_back(self):
        self.has_place = False


class Room(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.client, self.limits, self.redis = client, Limits(), None
        self.waiting, self.running = {}, []

    @initialize(repeats=st.booleans())
    def connect(self, repeats):
        self.redis = ClockedStore(self.client, repeats=repeats)

    def start(self, job, holder, claim=None):
        now = self.redis.now
        assert all(self.limits.has_room(guard, now) for guard in job.rules)
        alike = [other for other in self.waiting.values() if other.rules == job.rules and not other.away_until]
        assert not [
            other for other in alike if other.arrival.route == job.arrival.route and other.arrival[2] < job.arrival[2]
        ]
        self.limits.take(job.rules, holder, now)
        job.holder, job.claim = holder, claim
        self.running.append(job)

    def start_woken(self, woken):
        for claim in woken.claims:
            job = self.waiting.pop(claim.id)
            assert claim.payload == b"message"
            assert job.away_until <= self.redis.now
            self.start(job, claim.grant.holder, claim)
        return woken

    def leave(self, pick, outcome="succeeded", room=0):
        job = self.running.pop(pick % len(self.running))
        woken, findings = self.redis.release(job.rules, job.holder, job.arrival.route, room, outcome)
        assert findings == [self.limits.settle(guard, job.holder, outcome, self.redis.now) for guard in job.rules]
        self.start_woken(woken)
        return job

    @rule(rules=RULES, route=st.sampled_from(ROUTES), times=st.integers(1, 4))
    def send(self, rules, route, times):
        for _ in range(times):
            job = Job(self.redis.arrival(route), rules)
            answer = self.redis.admit(job.arrival, rules)
            if answer.verdict == "run":
                self.start(job, answer.holder)
            else:
                assert answer.verdict == "wait"
                assert self.waiting or not all(self.limits.has_room(guard, self.redis.now) for guard in rules)
                self.waiting[job.arrival.id] = job

    @precondition(lambda self: self.waiting)
    @rule(pick=st.integers(0, 50))
    def deliver_again(self, pick):
        job = list(self.waiting.values())[pick % len(self.waiting)]
        assert self.redis.admit(job.arrival, job.rules).verdict == "elsewhere"

    @rule(room=st.integers(0, 3), routes=st.sampled_from([ROUTES, ROUTES[:1], ROUTES[1:]]))
    def wake(self, room, routes):
        claims = self.start_woken(self.redis.wake(room, routes)).claims
        assert len(claims) <= room
        assert {claim.route for claim in claims} <= set(routes)

    @rule()
    def wake_everything(self):
        self.wake_all()

    def wake_all(self):
        """Then the oldest job waits only if one of its guards is full."""
        for _ in range(200):
            if (woken := self.start_woken(self.redis.wake(16))).seconds_until_due > 0:
                break
        else:
            raise AssertionError("The room is busy for ever, and time stands still.")
        present = [job for job in self.waiting.values() if job.away_until <= self.redis.now]
        first = [job for job in present if job.has_place and all(other.has_place for other in present)]
        blocked = [not all(self.limits.has_room(guard, self.redis.now) for guard in job.rules) for job in present]
        assert any(blocked) or not present
        if oldest := min(first, key=lambda job: job.arrival.sent, default=None):
            assert blocked[present.index(oldest)]
        return woken

    @precondition(lambda self: self.running)
    @rule(pick=st.integers(0, 50), room=st.integers(0, 1))
    def finish(self, pick, room):
        if claim := self.leave(pick, room=room).claim:
            self.start_woken(self.redis.wake(room, claim=claim))

    @precondition(lambda self: self.running)
    @rule(pick=st.integers(0, 50))
    def snooze(self, pick):
        job = self.leave(pick, "ended")
        arrival = job.arrival._replace(claim=job.claim.token if job.claim else "")
        self.redis.store.snooze(arrival, [guard.encode() for guard in job.rules], b"message", 0.7)
        job.goes_to_the_back()
        job.away_until, job.claim, self.waiting[arrival.id] = self.redis.now + 700 * MILLISECOND, None, job

    @precondition(lambda self: self.running)
    @rule(pick=st.integers(0, 50))
    def die(self, pick):
        """A job that was never in the room is the broker's to bring back."""
        job = self.running.pop(pick % len(self.running))
        if job.claim:
            job.goes_to_the_back()
            job.away_until, self.waiting[job.arrival.id] = self.redis.now + LEASE, job

    @rule(milliseconds=st.sampled_from([1, 300, 999, 1000, 2000, 9000]))
    def advance(self, milliseconds):
        self.redis.now += milliseconds * MILLISECOND
        held = [(guard, job.holder) for job in self.running for guard in job.rules if guard.kind != "r"]
        leases = [(guard.encode(), holder, LEASE / SECOND) for guard, holder in held]
        assert all(self.redis.store.renew(leases, [job.claim for job in self.running if job.claim]))
        for guard, holder in held:
            self.limits.leases[guard.resource][holder] = self.redis.now + LEASE

    @invariant()
    def counts_the_waiting(self):
        of_the_dead = sum(job.claim is not None for job in self.waiting.values())
        assert len(self.waiting) - of_the_dead <= self.redis.waiting() <= len(self.waiting)

    @invariant()
    def is_sound(self):
        assert self.redis.problems() == []

    def drain(self):
        for _ in range(1000):
            woken = self.wake_all()
            if not self.running and not self.waiting:
                return
            if not self.running:
                assert woken.seconds_until_due <= LEASE / SECOND + 1
                self.redis.now += round(woken.seconds_until_due * SECOND)
            while self.running:
                self.finish(0, 0)
        raise AssertionError(f"These never start: {self.waiting}")

    def teardown(self):
        if self.redis is not None:
            with closing(self.redis):
                self.drain()
                assert self.redis.keys_without_expiry() == []


def test_the_waiting_room_keeps_its_promises(store_client, examples):
    run(lambda: Room(store_client), settings=seeded(max_examples=examples, stateful_step_count=40))
