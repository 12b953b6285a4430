"""Ends a message's stay on a worker, in one order: its follow-ups, its key and claim, and then its acknowledgement."""

from collections.abc import Callable
from functools import partial

from dramatiq import MessageProxy

from ..message_options import HELD_UP
from . import internals
from .announcing import key_release
from .app import App
from .attempt import Attempt
from .chores import Chores, Step
from .follow_ups import FollowUps
from .sender import Sender
from .waker import Port, Waker, WokenMessage

Confirm = Callable[[MessageProxy], None]


class Completer:
    def __init__(self, app: App, sender: Sender, port: Port, waker: Waker, chores: Chores) -> None:
        self._app = app
        self._sender = sender
        self._port = port
        self._waker = waker
        self._chores = chores

    def settle(self, message: MessageProxy, confirm: Confirm) -> None:
        """`confirm` acknowledges or rejects the message to the broker."""
        here = self._app.here
        attempt, follow_ups = here.attempt, here.attempt.follow_ups if here.attempt else here.follow_ups or FollowUps()
        here.attempt = here.follow_ups = None
        is_woken = isinstance(message, WokenMessage)
        if attempt is not None:
            sent_ids = follow_ups.message_ids
            internals.keep_barrier(self._app.broker, message, is_waiting=attempt.is_waiting, sent_ids=sent_ids)
            if attempt.put_back_seconds is not None and not is_woken:
                again = attempt.job.message.copy(options={HELD_UP: True} if attempt.is_held_up else {})
                self._sender.put_back(follow_ups, attempt.subject, again, attempt.put_back_seconds)

        # The rest depends on whether the follow-ups could be sent.
        self._chores.do([*follow_ups.unsent, partial(self._finish, message, attempt, follow_ups, confirm)])
        if attempt is not None and not is_woken:
            self._waker.thread_is_free(message)

    def _finish(self, message: MessageProxy, attempt: Attempt | None, follow_ups: FollowUps, confirm: Confirm) -> None:
        # The seconds until the job is back, or None if it has ended for good.
        back_in = follow_ups.retry_seconds
        if attempt is not None and (attempt.is_in_room or (attempt.is_waiting and isinstance(message, WokenMessage))):
            back_in = attempt.snooze_seconds
        if follow_ups.is_refused and back_in is None:
            message.fail()

        settlements = self._key_to_free(message, attempt, back_in)
        if isinstance(message, WokenMessage):
            self._chores.do(self._ending_of_woken(message, attempt, settlements))
            return
        if attempt is not None and attempt.is_in_room and not attempt.is_second_delivery:
            self._port.went_to_room(message)
        self._chores.do([partial(self._waker.free, settlements)] * bool(settlements) + [partial(confirm, message)])

    def _key_to_free(self, message: MessageProxy, attempt: Attempt | None, back_in: float | None) -> list[str]:
        """Frees the `Deduplicate` key of a job that will not run again and still has it.

        This goes before the acknowledgement: the key has no lease, so after that a kill would leak it.
        """
        settlements = attempt.unique_key.release() if attempt else key_release(message)
        # A delayed message is acknowledged as it moves to its queue.
        if not settlements or ("eta" in message.options and not message.failed):
            return []
        if back_in is None:
            return settlements
        lifetime = internals.seconds_until_too_old(self._app.broker, message)
        return settlements if lifetime is not None and lifetime <= back_in else []

    def _ending_of_woken(self, message: WokenMessage, attempt: Attempt | None, settlements: list[str]) -> list[Step]:
        claim, waker = message.claim, self._waker
        waker.started(claim)
        settlements += attempt.take_unused_grant() if attempt else claim.unused_grant()
        if attempt is not None and attempt.is_in_room:
            last = partial(waker.free, settlements) if settlements else partial(waker.thread_is_free, message)
            return [partial(waker.forget, claim), last]
        if attempt is not None and attempt.is_waiting:
            return [partial(waker.end_claim, claim, "return", settlements, most=0)]

        steps: list[Step] = [partial(waker.end_claim, claim, "done", settlements, message)]
        if message.failed:
            steps = waker.burial(claim, message.queue_name, message.encoded, settlements, message)
        return [*steps, partial(self._port.left_room, message)]
