"""Builds the parts of one worker process, each with what it needs, and starts and stops their threads."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from dramatiq import Consumer

from ..adapters.broker import BrokerAdapter
from ..adapters.other_middleware import ThreadHooks
from ..adapters.replacing import ThreadReplacer
from ..adapters.worker import quieten_reconnects, worker_imports
from ..core.acquiring import Quotas
from ..core.errors import ConfigurationError, MigrationPendingError, NewerFormatError, ScriptError, StoreError
from ..core.events import Events
from ..core.outcome import State
from ..core.settings import Settings
from ..execution.actor_spec import ActorSpec
from ..execution.admission import Admission
from ..execution.attempt import Attempt
from ..execution.batch_executor import BatchExecutor
from ..execution.cancellations import Cancellations
from ..execution.executor import Executor
from ..execution.guard_session import GuardSession
from ..execution.job_sessions import WorkerParts
from ..execution.permits import HeldPermits
from ..execution.suspects import SuspectGate
from ..execution.timeout_session import TimeoutSession
from ..store.connection import is_same_database
from ..store.link import describe
from ..store.operations import Store
from ..store.outlines import WorkerSettings
from ..store.scripts import build_job_scripts
from ..timeouts.processes import ChildProcessPool
from ..timeouts.threads import TimeoutThreadPool
from .activity import Activity
from .batch_run import BatchRun
from .completer import Completer
from .consumer import WorkerConsumer
from .custody import Custody
from .deliveries import JobSender, ThisThread
from .dispatcher import Dispatcher
from .handover import WorkerThreads
from .history import History
from .lease_renewer import LeaseRenewer
from .migrator import Migrator
from .notices import Notices
from .pending_writes import PendingWrites
from .poller import Poller
from .repairer import Repairer
from .runtime import WorkerRuntime
from .served_routes import ServedRoutes
from .successes import Successes

_STOP_SECONDS = 5.0


class WorkerProcess:
    def __init__(
        self,
        *,
        worker: WorkerThreads,
        broker: BrokerAdapter,
        store: Store,
        actors: Mapping[str, ActorSpec],
        sender: JobSender,
        this_thread: ThisThread,
        events: Events,
        settings: Settings,
        quotas: Callable[[], Quotas],
        replacer: ThreadReplacer | None,
    ) -> None:
        self._broker = broker
        self._store = store
        self._hooks = ThreadHooks(broker.broker)
        self._pending = pending = PendingWrites(broker.note_failure)
        self._renewer = renewer = LeaseRenewer(store, events)
        self.threads = threads = TimeoutThreadPool(self._hooks.between_jobs, self._end_timeout_thread)
        self.routes = ServedRoutes(
            store, broker, actors, worker.queues, lambda: len(threads.stuck) >= settings.max_stuck,
            _settings_to_record(broker, store, settings),
        )  # fmt: skip
        cancellations, outcomes = Cancellations(), Counter[State]()
        self.activity = activity = Activity(
            store=store, threads=worker.threads, queues=worker.queues, stuck=lambda: threads.stuck,
            running=cancellations.running, outcomes=outcomes,
        )  # fmt: skip
        self.successes = successes = Successes(store, settings)
        repairer = Repairer(store)
        self.notices: Notices = Notices(
            store, self.routes, cancellations, activity, successes, repairer.repair_soon,
            lambda: self.dispatcher.early_grants.revoke(),
        )  # fmt: skip
        notices = self.notices
        self._migrator = Migrator(store, actors, notices.obey)
        self.history = History(store, settings, broker.dead_letter_seconds)
        gate = SuspectGate(lambda: worker.load()[0] + len(threads.left_behind - threads.stuck))
        self.dispatcher = dispatcher = Dispatcher(
            store=store, broker=broker, worker=worker, actors=actors, routes=self.routes, claims=renewer.claims,
            gate=gate, pending=pending, events=events, notify_poller=lambda: self.poller.loop.notify(),
            send_on_finish=sender.send_on_finish,
        )  # fmt: skip
        self.poller: Poller = Poller(store, dispatcher, self.routes, notices)
        self._custody = (
            Custody(store, renewer.claims, worker, dispatcher, pending) if broker.takes_messages_back else None
        )
        self.processes = ChildProcessPool(f"{__package__}.child", worker_imports)

        # Each job gets its own instance of these, when it first needs one.
        admission = partial(Admission, store, settings.max_message_bytes, set())
        permits = partial(HeldPermits, renewer.permits, dispatcher.release, pending.write, events)
        guards = partial(GuardSession, store, settings.on_store_error, events, pending.write, admission, permits)
        timeouts = partial(TimeoutSession, threads, self.processes, events)
        parts = WorkerParts(
            new_guards=guards, new_timeouts=timeouts, quotas=quotas, threads=threads, events=events,
            new_job_thread=lambda attempt: self.runtime.job_thread_for(attempt),
        )  # fmt: skip
        attempt = partial(Attempt, parts)

        executor = Executor(
            attempt, store, threads, settings, gate, cancellations, notices.is_paused, events, outcomes, successes.note
        )
        completer = Completer(broker.broker, store, sender.put_back, pending, self.history, successes)
        batch_executor = BatchExecutor(parts, executor, cancellations)
        batch = partial(BatchRun, batch_executor, completer, broker, dispatcher, pending.write, this_thread)
        self.runtime: WorkerRuntime = WorkerRuntime(
            actors, executor, batch, completer, broker, dispatcher, pending.write, this_thread, threads, replacer
        )

        self._loops = [pending.loop, dispatcher.timer]
        if store.has_redis:
            self._loops += [renewer.loop, self.poller.loop, self.history.loop, notices.loop]
            self._loops += [repairer.loop, self._migrator.loop]
            if self._custody:
                self._loops.append(self._custody.loop)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 5000) -> Consumer:
        """Replaces the broker's `consume`."""
        quieten_reconnects(queue_name, lambda: self._broker.outage.is_on)
        consumer = self._broker.consume(queue_name, prefetch, timeout)
        take_grants = self.dispatcher.early_grants.take_for
        return WorkerConsumer(consumer, self.runtime.complete, self._custody, take_grants, self.poller.poll_soon)

    def start(self) -> None:
        if self._store.has_redis:
            build_job_scripts()
            self._describe_broker()
            self._renewer.companion.start()
            self._store.brokers.start_worker()
            try:
                self._introduce()
            except NewerFormatError as error:
                raise ConfigurationError(str(error)) from None
            except (StoreError, ScriptError) as error:
                self._store.note_failure(error)
            self.poller.listener.start()
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        self.dispatcher.settle_tentative_leases()
        for loop in [*self._loops, self.poller.listener]:
            loop.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        # The listener has nothing to finish, so nobody waits for it.
        for loop in self._loops:
            loop.join(max(0, deadline - time.monotonic()))
        self._renewer.companion.stop()
        self.threads.close()
        self.processes.close()
        if self._store.has_redis:
            if not self._store.outage.just_failed:
                with suppress(StoreError, ScriptError), self._store.tracking_outages():
                    self.notices.check_out()
            self._store.connection.close()

    def _introduce(self) -> None:
        """Registers, and learns which actors are paused before any job is taken."""
        try:
            self.routes.register()
            self.notices.check_in()
        except MigrationPendingError:
            self._migrator.look()

    def _describe_broker(self) -> None:
        """Tells the store what it must know about the broker."""
        broker, store, (client, _) = self._broker, self._store, self._broker.own_redis()
        store.connection.has_broker = client is not None and describe(client) == describe(store.connection.client)
        store.dead_letter_seconds = broker.dead_letter_seconds if broker.expires_dead_letters else None
        if heartbeat := broker.heartbeat():
            self._renewer.companion.other_calls.append(heartbeat)

    def _end_timeout_thread(self) -> None:
        self._hooks.at_exit()
        self._broker.close_thread()


def _settings_to_record(broker: BrokerAdapter, store: Store, settings: Settings) -> WorkerSettings:
    client, namespace = broker.own_redis()
    is_here = client is not None and store.has_redis and is_same_database(client, store.connection.client)
    return WorkerSettings(namespace, is_here, settings.history, settings.history_ttl)
