"""What a worker process keeps running for its jobs, and how it settles each message."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dramatiq import MessageProxy

from ..errors import ConfigurationError, NewerFormatError, StoreError
from ..message_options import KEEPS_PLACE, UNIQUE_KEY
from ..rules import DEDUPLICATE, Rule
from ..store.ids import job_id
from ..store.operations import settlement
from . import internals
from .app import App
from .attempt import Attempt
from .children import Children
from .chores import Chores, Step
from .companions import Companions
from .keeper import Keeper
from .sender import Sender
from .waker import Port, Waker, WokenMessage

logger = logging.getLogger("dq_middleware")


class Station:
    def __init__(self, app: App, sender: Sender, port: Port) -> None:
        self.app = app
        self.chores = Chores(app)
        self.keeper = Keeper(app)
        self.waker = Waker(app, port, self.keeper, self.chores)
        self.companions = Companions(internals.ThreadCare(app.broker))
        self.children = Children()
        #: Actors whose last new job had to wait.
        self.crowded_actors: set[str] = set()
        self._sender = sender
        self._port = port
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        loops: dict[str, Callable[[], None]] = {"chores": partial(self.chores.keep_retrying, self._stopping)}
        if self.app.connection is not None:
            try:
                self.waker.enrol()
            except NewerFormatError as error:
                raise ConfigurationError(str(error)) from None
            except StoreError as error:
                self.app.store_outage.failed(str(error))
            loops["keeper"] = partial(self.keeper.keep, self._stopping)
            loops["waker"] = self.waker.keep_waking
            loops["listener"] = partial(self.waker.keep_listening, self._stopping)
        for name, loop in loops.items():
            self._threads.append(threading.Thread(target=self._persist, args=[loop], name=f"dq-{name}", daemon=True))
            self._threads[-1].start()

    def _persist(self, loop: Callable[[], None]) -> None:
        """Waiting jobs and held locks depend on these threads, so a fault must not end one."""
        while not self._stopping.is_set():
            try:
                return loop()
            except Exception:
                logger.exception("A background thread failed, and starts again.")
                self._stopping.wait(1.0)

    def stop(self) -> None:
        self._stopping.set()
        self.keeper.rouse()
        for thread in self._threads:
            if thread.name != "dq-listener":
                thread.join(timeout=5)
        self.companions.close()
        self.children.close()
        if self.app.connection is not None:
            if not self.app.store_outage.just_failed:
                with suppress(StoreError), self.app.using_store():
                    self.waker.enrol(leaving=True)
            self.app.connection.close()

    def begin(self, message: MessageProxy) -> None:
        if isinstance(message, WokenMessage):
            self.waker.started(message.claim)
        plan = self.app.plans.get(message.actor_name)
        self.app.here.attempt = Attempt(self, plan, message) if plan else None

    def settle(self, message: MessageProxy, confirm: Callable[[MessageProxy], None]) -> None:
        """Ends a message's stay on this worker. `confirm` acknowledges or rejects it to the broker."""
        attempt, self.app.here.attempt = self.app.here.attempt, None
        steps = attempt.unsent if attempt else self._take_unsent()
        settlements = self._key_to_free(message, attempt)
        if isinstance(message, WokenMessage):
            self.chores.do(steps + self._ending_of_woken(message, attempt, settlements))
            return

        if settlements:
            steps.append(partial(self._free, settlements))
        if attempt is not None and attempt.put_back_seconds is not None:
            again = attempt.job.message.copy(options={KEEPS_PLACE: True})
            steps.append(partial(self._sender.send, again, int(attempt.put_back_seconds * 1000)))
        elif attempt is not None and attempt.is_in_room and not attempt.is_second_delivery:
            self._port.went_to_room(message)
        steps.append(partial(confirm, message))
        self.chores.do(steps)
        if attempt is not None:
            self.waker.thread_is_free(message)

    def _take_unsent(self) -> list[Step]:
        unsent = self.app.here.unsent or []
        steps, unsent[:] = unsent.copy(), []
        return steps

    def _ending_of_woken(self, message: WokenMessage, attempt: Attempt | None, settlements: list[str]) -> list[Step]:
        claim = message.claim
        self.waker.started(claim)
        settlements += attempt.take_unused_grant() if attempt else claim.unused_grant()
        if attempt is not None and attempt.is_in_room:
            last = partial(self._free, settlements) if settlements else partial(self.waker.thread_is_free, message)
            return [partial(self.waker.forget, claim), last]
        if attempt is not None and attempt.is_waiting:
            return [partial(self.waker.end_claim, claim, "return", settlements, most=0)]

        steps: list[Step] = [partial(self._port.bury, message.queue_name, message.encoded)] * message.failed
        steps.append(partial(self.waker.end_claim, claim, "done", settlements, message))
        steps.append(partial(self._port.left_room, message))
        return steps

    @staticmethod
    def _key_to_free(message: MessageProxy, attempt: Attempt | None) -> list[str]:
        """Frees the `Deduplicate` key of a job that has ended for good and still has it.

        This goes before the acknowledgement: the key has no lease, so after that a kill would leak it.
        """
        key = message.options.get(UNIQUE_KEY)
        if key is None or (attempt and (attempt.has_freed_key or attempt.is_waiting or attempt.is_retried)):
            return []
        # A delayed message is acknowledged as it moves to its queue.
        if "eta" in message.options:
            return []
        return [settlement(Rule(DEDUPLICATE, "s", key).encode(), "ended", job_id(message.message_id))]

    def _free(self, settlements: list[str]) -> None:
        with self.app.using_store():
            self.waker.release(settlements, "", None)
