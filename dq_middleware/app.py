"""Builds the parts that one broker needs, in a sender as well as in a worker. No part is given the `App` itself."""

import os
import socket
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from dramatiq import Broker, Message

from .adapters.brokers import adapter_for
from .adapters.failures import is_temporary
from .adapters.rabbitmq_setup import confirm_sends
from .adapters.replacing import ThreadReplacer
from .adapters.subclasses import take_over_base_enqueue
from .core.errors import ConfigurationError
from .core.events import Events
from .core.logs import log_events
from .core.message_options import JOINS, UNCONFIRMED
from .core.outage import Outage
from .core.parcels import Parcel
from .core.settings import DEFAULT_NAMESPACE, Settings, checked_namespace
from .execution.actor_spec import ActorSpec
from .quotas.background import Background
from .quotas.permit_keeper import PermitKeeper
from .quotas.process_quotas import ProcessQuotas
from .store.broker_ids import BrokerIds
from .store.connection import Connection
from .store.link import Client, has_had_no_effect
from .store.operations import NO_REDIS, Store
from .worker import queues
from .worker.bulk_sender import BulkSender, with_different_ids
from .worker.deliveries import ThisThread
from .worker.handover import WorkerThreads
from .worker.job_sets import JobSets
from .worker.process import WorkerProcess
from .worker.room_sender import RoomSender
from .worker.sender import Sender


class App:
    def __init__(self, broker: Broker, client: Client | None, namespace: str | None, settings: Settings) -> None:
        self.broker = broker
        self.settings = settings
        self.actors: dict[str, ActorSpec] = {}
        self.this_thread = ThisThread()
        self.events = Events()
        log_events(self.events)
        self._store_outage = Outage("store", self.events, self._note_pile_up)
        self.adapter = adapter = adapter_for(broker, Outage("broker", self.events, self._note_pile_up))

        own_client, own_namespace = adapter.own_redis()
        client = client or own_client
        namespace = namespace or (DEFAULT_NAMESPACE if own_namespace is None else checked_namespace(own_namespace))
        if client is None and adapter.needs_store:
            raise ConfigurationError(NO_REDIS)
        confirm_sends(broker)
        is_wrapped = "enqueue" in vars(broker)
        self.has_subclass = take_over_base_enqueue(broker, lambda *send: self._room_sender.take_over(*send))
        #: Whether messages may be sent in bulk, because the app has no `enqueue` of its own that must see each.
        self.can_send_all = adapter.can_send_all() and not (self.has_subclass or is_wrapped)
        self.transport, join, flush = adapter.transport(), broker.join, broker.flush
        self.connect(None if client is None else Connection(client, namespace))
        adapter.wrap("enqueue", self._enqueue)
        adapter.wrap("join", lambda *args, **options: queues.join(join, adapter, self.store, *args, **options))
        adapter.wrap("flush", lambda queue_name: queues.flush(flush, adapter, self.store, self.actors, queue_name))

    def connect(self, connection: Connection | None) -> None:
        """Rebuilds the parts that depend on the connection, or on the process's id."""
        self.connection = connection
        self._broker_ids = BrokerIds(connection, self.adapter)
        self.store = self.new_store()
        self._quotas: dict[int, ProcessQuotas] = {}
        transport, adapter, store, events = self.transport, self.adapter, self.store, self.events
        has_subclass, most_bytes = self.has_subclass, self.settings.max_message_bytes
        self._room_sender = RoomSender(transport, has_subclass, adapter, store, self.actors, events, most_bytes)
        self._sender = Sender(transport, self._room_sender, adapter, store, self.actors, self.this_thread, events)
        self._bulk_sender = BulkSender(self._sender, self._room_sender, adapter, store, self.actors, events, most_bytes)
        self.job_sets = JobSets(store, self.settings, adapter, self.actors, self.send_all)

    def send_all(self, parcels: Sequence[Parcel], delay: int | None) -> None:
        """Sends the parcels in order and sets their states. It raises at the first failure."""
        if self._may_send_in_bulk() and vars(self.broker).get("enqueue") == self._enqueue:
            for some in with_different_ids(parcels):
                self._bulk_sender.send(some, delay)
            return
        for parcel in parcels:
            message = parcel.original.copy(options={JOINS: parcel.membership}) if parcel.membership else parcel.original
            try:
                parcel.message, parcel.state = self.broker.enqueue(message, delay=delay), "sent"
            except Exception as error:
                parcel.state = "unknown" if is_temporary(error) and not has_had_no_effect(error) else "unsent"
                raise

    def _may_send_in_bulk(self) -> bool:
        # A job's follow-ups must outlast an outage, and only the `Sender` sees to that.
        return self.can_send_all and not (self.this_thread.delivery and self.this_thread.follow_ups)

    def _enqueue(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        if UNCONFIRMED in message.options:
            if self._may_send_in_bulk() and JOINS not in message.options:
                self._bulk_sender.send([parcel := Parcel(message, message)], delay)
                return parcel.message
            del message.options[UNCONFIRMED]
        return self._sender.enqueue(message, delay=delay)

    def quotas(self) -> ProcessQuotas:
        """Returns this process's quotas.

        A forked process gets new ones, since it does not own its parent's threads and permits.
        """
        if (pid := os.getpid()) not in self._quotas:
            keeper = PermitKeeper(self.new_store(), self.events, self.settings.on_store_error, Background())
            self._quotas.setdefault(pid, ProcessQuotas(keeper))
        return self._quotas[pid]

    def new_process(self, worker: WorkerThreads, replacer: ThreadReplacer | None = None) -> WorkerProcess:
        return WorkerProcess(
            worker=worker, broker=self.adapter, store=self.store, actors=self.actors, sender=self._sender,
            this_thread=self.this_thread, events=self.events, settings=self.settings, quotas=self.quotas,
            replacer=replacer,
        )  # fmt: skip

    def new_store(self) -> Store:
        worker = f"{quote(socket.gethostname(), safe='')}:{os.getpid()}"
        store = Store(self.connection, worker, self.settings.lease, self.settings.max_waiting, self._store_outage)
        store.brokers = self._broker_ids
        return store

    def _note_pile_up(self) -> None:
        if self.connection is not None:
            self.connection.held_up_at = time.time()
