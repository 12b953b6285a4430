"""Asks Redis to let one attempt through its guards, and puts the job in the waiting room if it must wait."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import WaitingLimitError
from ..marks import INSIDE_FUNCTION, PILED_UP, REDELIVERED
from ..message_options import HELD_UP, SENT
from ..rules import RATE, Rule
from ..store.ids import job_id
from ..store.operations import Arrival, grant_settlements
from ..store.payload import pack
from .internals import portable, seconds_until_too_old
from .waker import WokenMessage

if TYPE_CHECKING:
    from .attempt import Attempt

# A larger message is sent only once Redis has said that the job must wait.
_LARGEST_SENT_AHEAD = 16384
# Half of the margin in rate.lua.
_ALWAYS_FRESH_SECONDS = 0.0025


class Grant(NamedTuple):
    granted_at: str
    holder: str
    #: One for each rule, as kinds.lua gives them.
    letters: str
    asked_at: float


class Refusal(NamedTuple):
    #: As admit.lua gives it.
    verdict: str
    #: Among the rules asked about.
    position: int
    seconds_until_room: float


class Admission:
    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self._app = attempt.station.app
        message = attempt.job.message
        self._woken = woken = attempt.proxy if isinstance(attempt.proxy, WokenMessage) else None
        self.route = self._app.store.route(message.queue_name, message.actor_name)
        if woken:
            self.arrival = Arrival(woken.claim.id, self.route, sent_at(message), woken.claim.token)
            self._marks = set(woken.claim.marks)
        else:
            self.arrival = Arrival(job_id(message.message_id), self.route, sent_at(message), "")
            self._marks = {PILED_UP} if HELD_UP in message.options else set()
            if getattr(attempt.proxy, "redelivered", False):
                self._marks.add(REDELIVERED)
        #: The job's function may come to use what the job was woken with.
        self.waited_inside_function = INSIDE_FUNCTION in self._marks
        self._marks.discard(INSIDE_FUNCTION)
        #: A woken job that Redis granted nothing still has its seat, and holds up its line.
        self.is_seated = woken is not None and not woken.claim.letters and woken.claim.rules != "[]"
        self.room_has_message = woken is not None
        # How much of a woken job's grant is used: its rules, and their characters.
        self._used, self._used_text = 0, 1

    @property
    def has_unused_grant(self) -> bool:
        return self._woken is not None and self._used < len(self._woken.claim.letters)

    def take_unused_grant(self) -> list[str]:
        """Settlements that give back what the job was woken with and has not used."""
        if self._woken is None:
            return []
        settlements = self._woken.claim.unused_grant(self._used)
        self._used = len(self._woken.claim.letters)
        return settlements

    def ask(self, passed: list[str], rules: list[Rule], encoded: list[str]) -> Grant | Refusal:
        """Decides `rules`, which `encoded` repeats. The job is already through `passed`."""
        if self._attempt.is_in_function:
            self._marks.add(INSIDE_FUNCTION)
        if self.has_unused_grant and rules and (grant := self._granted_on_waking(rules, encoded)):
            return grant
        undo = self.take_unused_grant()
        answer = self._call(passed, encoded, undo)
        # Redis or this process stood still.
        if isinstance(answer, Grant) and self._is_stale(answer.asked_at, rules):
            undo = grant_settlements(encoded, answer.letters, answer.holder, answer.granted_at)
            answer = self._call(passed, encoded, undo)
        return answer

    def snooze(self, encoded: list[str], seconds: float) -> None:
        # Even for a woken job: the room may have lost it, or let another worker finish it.
        payload = self._payload()
        if self._attempt.is_held_up:
            self._marks.add(PILED_UP)
        elif self._attempt.starts:
            # It has had its turn.
            self._marks -= {PILED_UP, REDELIVERED}
        with self._app.using_store() as store:
            store.snooze(self._as_it_stands(may_wait=True), encoded, payload, seconds)

    def _as_it_stands(self, *, may_wait: bool) -> Arrival:
        lifetime = seconds_until_too_old(self._app.broker, self._attempt.job.message) if may_wait else None
        if lifetime is None and not self._marks:
            return self.arrival
        # One that AgeLimit has let pass although it is too old is looked at again, less and less often.
        lifetime = None if lifetime is None else abs(lifetime) + 0.001
        return self.arrival._replace(marks="".join(sorted(self._marks)), lifetime=lifetime)

    def _is_stale(self, asked_at: float, rules: list[Rule]) -> bool:
        """A lease must still be live, and a start well inside its window when its correction arrives."""
        age = time.monotonic() - asked_at
        return age > _ALWAYS_FRESH_SECONDS and (
            age > self._app.settings.lease / 3 or any(rule.kind == RATE and age > rule.span / 4e6 for rule in rules)
        )

    def _granted_on_waking(self, rules: list[Rule], encoded: list[str]) -> Grant | None:
        assert self._woken is not None
        claim, text = self._woken.claim, ",".join(encoded)
        if self._is_stale(self._woken.asked_at, rules) or not claim.rules.startswith(text, self._used_text):
            return None
        letters = claim.letters[self._used : self._used + len(rules)]
        self._used, self._used_text = self._used + len(rules), self._used_text + len(text) + 1
        return Grant(claim.granted_at, claim.holder, letters, self._woken.asked_at)

    def _call(self, passed: list[str], encoded: list[str], undo: list[str]) -> Grant | Refusal:
        # Most jobs need not wait, so the message goes along only while this actor's jobs do.
        crowded = self._attempt.station.crowded_actors
        name, payload = self._attempt.plan.name, b""
        if self._woken is None and name in crowded:
            payload = self._payload(ahead=True)
        elif self._woken is not None and not self.room_has_message:
            payload = self._payload()
        connection = self._app.store.connection
        held_up_at = connection.held_up_at
        asked_at, answer = self._admit(passed, encoded, payload, undo)
        if answer[0] in ("skip", "fail") and connection.held_up_at != held_up_at:
            # Redis stood still during this very call, so the job may be one of a pile.
            asked_at, answer = self._admit(passed, encoded, payload, [])
        if answer[0] == "unsent":
            asked_at, answer = self._admit(passed, encoded, self._payload(), [])
        self.is_seated = False

        if answer[0] == "run":
            if self._woken is None:
                crowded.discard(name)
            return Grant(answer[1], answer[2], answer[3], asked_at)
        if answer[0] == "elsewhere":
            return Refusal("elsewhere", 0, 0)
        if answer[0] == "wait":
            crowded.add(name)
        return Refusal(answer[0], answer[1] - 1 - len(passed), int(answer[2]) / 1e6)

    def _admit(self, passed: list[str], encoded: list[str], payload: bytes, undo: list[str]) -> tuple[float, list[Any]]:
        with self._app.using_store() as store:
            store.report_outage()
            arrival = self._as_it_stands(may_wait=bool(payload or self._woken))
            asked_at = time.monotonic()
            return asked_at, store.admit(arrival, passed + encoded, len(passed), payload, undo)

    def _payload(self, *, ahead: bool = False) -> bytes:
        message, limit = self._attempt.job.message, self._app.settings.max_message_bytes
        encoded = portable(message).encode()
        if ahead and len(encoded) > min(limit, _LARGEST_SENT_AHEAD):
            return b""
        if len(encoded) > limit:
            raise WaitingLimitError(
                f"Job {message.actor_name!r} must wait, but its message has {len(encoded):,} bytes and "
                f"max_message_bytes is {limit:,}."
            )
        return pack(encoded, self.arrival.id)


def sent_at(message: Any) -> int:
    """In microseconds."""
    sent = message.options.get(SENT)
    if type(sent) is int and 0 < sent < 9 * 10**15:
        return sent
    # It is from a sender without JobMiddleware. The retry count keeps its attempts apart.
    milliseconds = message.options.get("requeue_timestamp", message.message_timestamp)
    return min(abs(int(milliseconds)), 8 * 10**12) * 1000 + int(message.options.get("retries", 0)) % 1000
