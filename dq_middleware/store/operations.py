"""What workers and senders ask of Redis. Each method is one script; its Lua file has the details."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from pydantic_core import from_json

from ..rules import decode_rules, microseconds
from ..values import LONGEST_SECONDS
from .connection import Connection
from .ids import actor_id, route_id


class Arrival(NamedTuple):
    """A job as a worker presents it."""

    id: str
    route: str
    sent: int
    claim: str
    #: As marks.py has them.
    marks: str = ""
    #: The seconds until it is past its `max_age`.
    lifetime: float | None = None


class Claim(NamedTuple):
    """A woken job, which is this worker's while it renews the claim."""

    id: str
    route: str
    token: str
    is_cancelled: bool
    waited_seconds: float
    #: The job's encoded rules. If Redis has taken them for it, `letters` is not empty.
    rules: str
    holder: str
    letters: str
    granted_at: str
    payload: bytes
    marks: str = ""
    #: What is left of the job's snooze, if it is woken early to be checked against its `max_age`.
    snooze_seconds: float = 0

    def unused_grant(self, used: int = 0) -> list[str]:
        """Settlements that give back what Redis took for the rules from index `used` on."""
        if len(self.letters) <= used:
            return []
        encoded = [rule.encode() for rule in decode_rules(self.rules)[used:]]
        return grant_settlements(encoded, self.letters[used:], self.holder, self.granted_at)


class LateStart(NamedTuple):
    """A worker cannot read Redis's clock, so it gives two times that the start was no later than."""

    granted_at: int
    #: Too late by the time that the request for the grant took to reach Redis.
    by_grant: int
    #: From when this is sent, so negative. Too late by the time that this takes.
    from_now: int


class Woken(NamedTuple):
    claims: list[Claim]
    seconds_until_due: float
    now: int
    #: What scripts have set aside and no worker has logged yet.
    set_aside: Sequence[str] = ()


def settlement(rule: str, outcome: str, holder: str = "", granted_at: str = "0") -> str:
    return f'[{rule},"{outcome}","{holder}",{granted_at}]'


def grant_settlements(rules: Sequence[str], letters: str, holder: str, granted_at: str) -> list[str]:
    """Settlements that give a whole grant back."""
    return [
        settlement(rule, "unused", holder if letter == "l" else "", granted_at)
        for rule, letter in zip(rules, letters.lower(), strict=True)
        if letter != "n"
    ]


def json_list(items: Iterable[str]) -> str:
    return f"[{','.join(items)}]"


class Store:
    def __init__(self, connection: Connection, worker: str, lease: float, max_waiting: int) -> None:
        self.connection = connection
        #: Changes when Redis has lost what workers enrolled.
        self.format_record = ""
        #: By queue, the id to use in place of one that another queue has too.
        self.aliases: dict[str, str] = {}
        #: How many of those Redis had at the last wake.
        self.alias_count = 0
        #: Redis's clock less this machine's, in microseconds, if they differ by over a second.
        self.skew = 0
        self._run = connection.run
        self._worker = worker
        self._lease = microseconds(lease)
        self._max_waiting = max_waiting
        self._reported_hold_up = 0.0

    def now(self) -> int:
        """Microseconds on Redis's clock, as near as is known without asking."""
        clock = self.connection.clock
        return clock() if clock else time.time_ns() // 1000 + self.skew

    def route(self, queue: str, actor: str) -> str:
        alias = self.aliases.get(queue)
        return route_id(queue, actor) if alias is None else alias + actor_id(actor)

    def report_outage(self) -> None:
        """Tells Redis of one that it has not heard of. This goes before any call that may skip a piled-up job."""
        if (held_up_at := self.connection.held_up_at) != self._reported_hold_up:
            self._run("outage")
            self._reported_hold_up = held_up_at

    def admit(self, job: Arrival, rules: Iterable[str], first: int, payload: bytes, undo: Sequence[str]) -> list[Any]:
        """Decides the rules from index `first` on."""
        reply = self._run(
            "admit", *job[:4], json_list(rules), payload, first + 1,
            self._worker, self._lease, self._max_waiting, json_list(undo) if undo else "",
            job.marks, _optional_span(job.lifetime),
        )  # fmt: skip
        verdict: list[Any] = from_json(reply)
        return verdict

    def release(self, settlements: Iterable[str], route: str, room: int) -> tuple[Woken, list[str]]:
        """Also gives `lost`, `tripped` or an empty string for each settlement."""
        return _woken(self._run("release", json_list(settlements), route, self._worker, self._lease, room))

    def wake(
        self,
        served: str,
        room: int,
        claim: Claim | None = None,
        ending: str = "done",
        settlements: Iterable[str] = (),
    ) -> Woken:
        """wake.lua lists the endings."""
        self.report_outage()
        ended = (claim.id, claim.token) if claim else ("", "")
        asked_at = time.time_ns() // 1000
        reply = self._run("wake", served, self._worker, self._lease, room, *ended, ending, json_list(settlements))
        woken, (self.format_record, self.alias_count, news) = _woken(reply)
        self._note_skew(asked_at, woken.now)
        return woken._replace(set_aside=unquote(news).split("\n")[:-1]) if news else woken

    def snooze(self, job: Arrival, rules: Iterable[str], payload: bytes, seconds: float) -> None:
        more = job.marks, _optional_span(job.lifetime)
        self._run("snooze", *job[:4], json_list(rules), payload, microseconds(seconds), *more)

    def hold(self, keys: Iterable[str], seconds: float) -> None:
        self._run("hold", microseconds(seconds), *keys)

    def renew(
        self, leases: Iterable[tuple[str, str, float]], claims: Iterable[Claim], *, restore: bool = False
    ) -> list[bool]:
        """Each lease is an encoded rule, its holder and the seconds to give it. Says which were still live."""
        reply = self._run(
            "renew",
            json_list(f'[{rule},"{holder}",{microseconds(seconds)}]' for rule, holder, seconds in leases),
            json.dumps([(claim.id, claim.token) for claim in claims]),
            self._lease,
            "restore" if restore else "",
        )
        return [digit == "1" for digit in reply.decode()]

    def restamp(self, starts: Mapping[str, list[LateStart]]) -> None:
        """Takes them by encoded rule."""
        columns = {rule: json.dumps(list(map(sorted, zip(*late, strict=True)))) for rule, late in starts.items()}
        self._run("restamp", json_list(f"[{rule},{times}]" for rule, times in columns.items()))

    def announce(
        self,
        stage: Literal["sending", "sent", "failed"],
        job: str,
        rules: Iterable[str],
        delay: float = 0,
        lifetime: float | None = None,
        received: tuple[int, int] | None = None,
    ) -> list[str]:
        """A worker that stands in for the sender gives `received`: when the job was sent, and its own count."""
        order = "" if received is None else f"{received[0]} {self._worker} {received[1]}"
        reply = self._run(
            "announce", stage, job, json_list(rules), microseconds(delay), _optional_span(lifetime), order
        )
        return str(reply, "ascii").split()

    def enrol(self, names: Iterable[tuple[str, str]], fingerprints: Iterable[tuple[str, str]], leaving: bool) -> str:
        """Gives the format record."""
        arguments = json.dumps(list(names)), json.dumps(list(fingerprints)), "leaving" if leaving else ""
        asked_at = time.time_ns() // 1000
        now, record, aliases = from_json(self._run("enrol", *arguments))
        self.format_record = str(record)
        self.aliases = dict(zip(aliases[::2], aliases[1::2], strict=True)) if aliases else {}
        self.alias_count = len(self.aliases)
        self._note_skew(asked_at, int(now))
        return self.format_record

    def has_lapsed(self, format_record: str) -> bool:
        """A record holds the time when it was made, and expires after 30 days."""
        return self.now() - int(format_record.split()[1]) > 29 * 86400e6

    def _note_skew(self, asked_at: int, redis_time: int) -> None:
        # Only what the call's own duration cannot explain is a difference of clocks.
        skew = redis_time - min(max(redis_time, asked_at), time.time_ns() // 1000)
        self.skew = skew if abs(skew) > 1_000_000 else 0


def _optional_span(seconds: float | None) -> int | str:
    return "" if seconds is None else microseconds(min(seconds, LONGEST_SECONDS))


def _claim(fields: list[str], now: str, payload: bytes) -> Claim:
    id, route, token, state, waited, rules, holder, letters, marks, snooze = fields
    return Claim(
        id,
        route,
        token,
        state == "x",
        int(waited) / 1e6,
        rules,
        holder,
        letters,
        now,
        payload,
        marks,
        int(snooze) / 1e6,
    )


def _woken(reply: list[bytes]) -> tuple[Woken, Any]:
    found, wait, now, rest = from_json(reply[0])
    if not found:
        return Woken([], int(wait) / 1e6, int(now)), rest
    claims = [_claim(fields, now, payload) for fields, payload in zip(found, reply[1:], strict=True)]
    return Woken(claims, int(wait) / 1e6, int(now)), rest
