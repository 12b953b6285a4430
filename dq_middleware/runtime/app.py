"""What `JobMiddleware` knows about one broker, in a sender as well as in a worker."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from dramatiq import Broker

from ..errors import ConfigurationError, ScriptError, StoreError
from ..events import Events
from ..failures import describe_failure
from ..logs import log_events
from ..settings import Settings
from ..store.connection import Connection, describe
from ..store.operations import Store
from .follow_ups import FollowUps
from .internals import describe_rabbitmq, is_rabbitmq
from .outage import Outage
from .plan import Plan

if TYPE_CHECKING:
    from .attempt import Attempt

logger = logging.getLogger("dq_middleware")

NO_REDIS = (
    "Locks and counters need a Redis, and this broker has none: "
    'set DQ_REDIS_URL, or pass it as JobMiddleware("redis://...") or setup(redis_url=...).'
)


class _OnThisThread(threading.local):
    #: From the hook before a message until its acknowledgement.
    attempt: "Attempt | None" = None
    #: On a consumer's thread: from the send of a delayed message that is due until its acknowledgement.
    follow_ups: FollowUps | None = None


class App:
    def __init__(self, broker: Broker, connection: Connection | None, settings: Settings) -> None:
        self.broker = broker
        self.settings = settings
        self.plans: dict[str, Plan] = {}
        self.here = _OnThisThread()
        self.events = Events()
        self.store_outage = Outage("store", self.events, self._note_hold_up)
        self.broker_outage = Outage("broker", self.events, self._note_hold_up)
        self._probe = threading.Lock()
        self._refusals: set[str] = set()
        log_events(self.events)
        self.connect(connection)

    def connect(self, connection: Connection | None) -> None:
        """Only a stub broker may be without a connection."""
        worker = f"{quote(socket.gethostname(), safe='')}:{os.getpid()}"
        self.connection = connection
        self._store = Store(connection, worker, self.settings.lease, self.settings.max_waiting) if connection else None

    @property
    def store(self) -> Store:
        if self._store is None:
            raise ConfigurationError(NO_REDIS)
        return self._store

    @contextmanager
    def using_store(self) -> Iterator[Store]:
        """For a job's own calls: records a failure, and after one lets a single thread try at a time."""
        is_probe = self.store_outage.just_failed
        if is_probe and not self._probe.acquire(blocking=False):
            raise StoreError(self.store_outage.cause)
        try:
            yield self.store
        except StoreError as error:
            self.store_outage.failed(str(error))
            raise
        else:
            self.store_outage.succeeded()
        finally:
            if is_probe:
                self._probe.release()

    def broker_failed(self, error: BaseException) -> None:
        where = describe_rabbitmq(self.broker) if is_rabbitmq(self.broker) else describe(cast(Any, self.broker).client)
        self.broker_outage.failed(f"{where}: {describe_failure(error)}")

    def store_refused(self, error: ScriptError) -> None:
        """For a call that is repeated on a timer, so that its error is logged once."""
        if str(error) not in self._refusals:
            self._refusals.add(str(error))
            logger.error("A call to Redis has failed, and not for an outage: %r", str(error))

    def _note_hold_up(self) -> None:
        if self.connection is not None:
            self.connection.held_up_at = time.time()
