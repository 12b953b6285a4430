"""What a worker process keeps running for its jobs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dramatiq import MessageProxy

from ..errors import ConfigurationError, NewerFormatError, ScriptError, StoreError
from . import internals
from .app import App
from .attempt import Attempt
from .children import Children
from .chores import Chores
from .companions import Companions
from .completer import Completer
from .keeper import Keeper
from .sender import Sender
from .waker import Port, Waker, WokenMessage

logger = logging.getLogger("dq_middleware")

_STOP_SECONDS = 5.0


class Station:
    def __init__(self, app: App, sender: Sender, port: Port) -> None:
        self.app = app
        self.chores = Chores(app)
        self.keeper = Keeper(app)
        self.waker = Waker(app, port, self.keeper, self.chores)
        self.completer = Completer(app, sender, port, self.waker, self.chores)
        self.companions = Companions(internals.ThreadCare(app.broker))
        self.children = Children()
        #: Actors whose last new job had to wait.
        self.crowded_actors: set[str] = set()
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
            except ScriptError as error:
                self.app.store_refused(error)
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
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            if thread.name != "dq-listener":
                thread.join(timeout=max(0, deadline - time.monotonic()))
        self.companions.close()
        self.children.close()
        if self.app.connection is not None:
            if not self.app.store_outage.just_failed:
                with suppress(StoreError, ScriptError), self.app.using_store():
                    self.waker.enrol(leaving=True)
            self.app.connection.close()

    def begin(self, message: MessageProxy) -> None:
        if isinstance(message, WokenMessage):
            self.waker.started(message.claim)
        plan = self.app.plans.get(message.actor_name)
        self.app.here.attempt = Attempt(self, plan, message) if plan else None
