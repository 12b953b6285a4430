"""Migrates the namespace from an earlier release's format, once that release's workers have stopped."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from dramatiq import Message

from ..core.errors import InvalidJobError
from ..core.job import Job
from ..core.logs import logger
from ..execution.actor_spec import ActorSpec
from ..layers.fair_share import FairShare
from ..store.format import FORMAT
from ..store.ids import ANY_BROKER
from ..store.migration.jobs import KnownActor
from ..store.migration.steps import Migration, Survey, survey
from ..store.operations import Store
from ..store.replies import Notice
from ..store.tasks import Task, TaskLostError
from .loop import Loop

_LOOK_SECONDS = 0.5
# An older worker that is reconnecting or restarting is out of sight for a moment.
_QUIET_SECONDS = 2.0
_LOG_SECONDS = 60


class Migrator:
    def __init__(self, store: Store, actors: Mapping[str, ActorSpec], obey: Callable[[Notice], object]) -> None:
        self.loop = Loop("migrator", self._migrate_if_due, store.note_failure)
        self._store, self._actors, self._obey = store, actors, obey
        self._quiet_since: float | None = None
        self._log_at = 0.0

    def look(self) -> Survey:
        """Begins the migration if its time has come. The earlier release's pauses and cancels apply meanwhile."""
        now = time.monotonic()
        is_quiet = self._quiet_since is not None and now - self._quiet_since >= _QUIET_SECONDS
        found = survey(self._store.connection, may_begin=is_quiet)
        is_free = found.stage == "pending" and not (found.workers or found.leases)
        self._quiet_since = (self._quiet_since or now) if is_free else None
        if found.stage != "current":
            self._obey(Notice(paused_actors=found.paused_actors, cancels=found.cancels))
        if (found.workers or found.leases) and self._log_at <= now:
            self._log_at = now + _LOG_SECONDS
            logger.warning(
                "Jobs with guards wait for the migration to format %d, which begins once the earlier release has "
                "stopped. It still has %d worker processes and %d locks or slots.",
                FORMAT, found.workers, found.leases,
            )  # fmt: skip
        return found

    def _migrate_if_due(self) -> float:
        store = self._store
        # Every other call is refused until the migration is done, so it takes none to find out.
        if store.connection.is_moving and self.look().stage == "running":
            task = Task(store.connection, "migrator", store.worker)
            try:
                if task.take():
                    self._migrate(task)
            except TaskLostError:
                logger.info("Another worker is to go on with the migration.")
            task.finish()
        return _LOOK_SECONDS

    def _migrate(self, task: Task) -> None:
        def keep_task() -> None:
            if self.loop.stopping.is_set():
                raise TaskLostError
            task.keep()

        logger.warning("Migrating the data in Redis to format %d. Jobs with guards wait until that is done.", FORMAT)
        brokers, began = self._store.brokers, time.monotonic()
        brokers.refresh_if_due()
        # Format 1 did not record a job's broker.
        is_only_broker = all(each.id in brokers.served for each in brokers.known)
        actors = {name: known_actor(spec) for name, spec in list(self._actors.items())}
        migration = Migration(self._store.connection, actors, brokers.own if is_only_broker else ANY_BROKER, keep_task)
        migration.run()
        logger.warning(
            "The migration is done: %d waiting jobs in %.1f s.", migration.jobs_moved, time.monotonic() - began
        )


def known_actor(spec: ActorSpec) -> KnownActor:
    tenants = [layer.by for layer in spec.fixed.layers if isinstance(layer, FairShare)]
    keys = [*tenants, *(guard.layer._key for guard in spec.fixed.guards)]
    templates = [key for key in keys if isinstance(key, str)]
    return KnownActor(templates, spec.is_scheduled, spec.is_in_order, partial(_unique_key_of, spec))


def _unique_key_of(spec: ActorSpec, message: Message[Any]) -> str | None:
    for guard in spec.sender_guards:
        if option := guard.layer._key_option:
            unmarked = message.copy()
            unmarked.options.pop(option, None)
            try:
                found = guard.rule_for(Job(unmarked, spec.bind))
            except InvalidJobError:
                return None
            return found[0].key if found else None
    return None
