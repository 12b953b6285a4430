"""Commands that pause and resume jobs, and that end the hold of a dead letter."""

from dataclasses import replace
from datetime import timedelta

from ..core.errors import ConfigurationError
from ..records.controls import ActiveControl, Resumed
from ..records.limits import Limit
from ..store.admin import controls
from ..store.admin.directory import Directory
from ..store.admin.finding import count_of_tenant
from .arguments import checked_key, checked_tenant, checked_text, described, key_or_pattern, optional_seconds
from .base import Confirm
from .stacking import CHECK_SPELLING, StackingCommands
from .tenants import tenants_like


class PauseCommands(StackingCommands):
    def pause(
        self,
        *,
        actor: str | None = None,
        key: str | None = None,
        tenant: str | int | None = None,
        duration: float | timedelta | None = None,
        reason: str = "",
    ) -> ActiveControl:
        """Makes the jobs of an actor, a key or a tenant wait. Jobs that are already running continue.

        Give exactly one of `actor`, `key` and `tenant`. An earlier pause that lasts longer stays, and any other is
        replaced.

        Args:
            actor: The name of an actor. It does not need to have layers.
            key: A key as `dqm status` shows it. A key that ends in `*` pauses every key with that prefix.
            tenant: A `FairShare` tenant. Give the text or the number that its jobs have.
            duration: How long the pause lasts, in seconds or as a `timedelta`. By default it lasts until `resume` is
                called.
            reason: A note for the action log.

        Returns:
            The pause. If it may have no effect, its `warning` says why.

        Raises:
            NotFoundError: No worker has had this actor.
            ConfigurationError: The key is a template such as `sync:{customer}`, or the call does not name exactly one
                actor, key or tenant.
        """
        field, seconds = _pause_field(actor, key, tenant), optional_seconds(duration, "duration")
        directory, stored, warning = self._look(), field.partition(":")[2], None
        if actor is not None and not self._check_actor(directory, actor):
            warning = f"No worker has run yet, so none is known to have an actor named {actor!r}."
        if key is not None and not self._use_of(directory, stored).variants:
            warning = f"Key {key!r} is not in use at the moment. {CHECK_SPELLING}"
        is_idle_tenant = tenant is not None and not count_of_tenant(directory, stored)
        subject = described(actor=actor, key=key, tenant=tenant, lasting=seconds)
        control = self._set_control(
            directory,
            field,
            subject=subject,
            reason=reason,
            seconds=seconds,
            uncontrolled="no pause",
            actor=actor or "",
        )
        if is_idle_tenant:
            warning = f"No job of tenant {tenant!r} waits at the moment. A job has the tenant that FairShare gives it."
            # This search reads the whole history, so the pause must not wait for it.
            names = tenants_like(directory, str(tenant))
            similar = [name for name in names if name not in (str(tenant), control.tenant)]
            warning += f" Did you mean {similar[0]!r}?" if similar else ""
        return replace(control, actor=actor, warning=warning)

    def pauses(
        self, *, actor: str | None = None, key: str | None = None, tenant: str | int | None = None
    ) -> list[ActiveControl]:
        """Lists the pauses that apply to one actor, key or tenant. For a key, that includes those of patterns."""
        field, directory = _pause_field(actor, key, tenant), self._look()
        if key is None:
            return [each.shown for each in controls.controls_at(directory, field)]
        return [each for each in controls.controls_for(directory, key_or_pattern(key)) if each.kind == "pause"]

    def resume(
        self,
        *,
        actor: str | None = None,
        key: str | None = None,
        tenant: str | int | None = None,
        id: str | None = None,
        reason: str = "",
    ) -> Resumed:
        """Ends the pauses of an actor, a key or a tenant. It does not end the hold of a dead letter.

        Args:
            actor: The actor that was passed to `pause`. Give exactly one of `actor`, `key` and `tenant`.
            key: The key or pattern that was passed to `pause`.
            tenant: The tenant that was passed to `pause`.
            id: End only the pause that has this `id`.
            reason: A note for the action log.

        Returns:
            The pauses that were ended, and what still holds the jobs.
        """
        directory, subject = self._look(), described(actor=actor, key=key, tenant=tenant)
        found = controls.controls_at(directory, _pause_field(actor, key, tenant))
        lifted = self._lift_controls(found, id=id, command="resume", subject=subject, reason=reason)
        held = None if key is None else _held_order(directory, checked_key(key))
        remaining = self.pauses(actor=actor, key=key, tenant=tenant)
        return Resumed(lifted, remaining, held.holders[0].message_id if held else None)

    def end_hold(self, key: str, *, reason: str = "", confirm: Confirm[Limit] = None) -> Limit | None:
        """Lets the later jobs of an `InOrder` key run, although a dead letter holds the key.

        The dead letter stays. If you retry it afterwards, it runs after those jobs.

        Args:
            key: The key as `dqm status` shows it.
            reason: A note for the action log.
            confirm: Called with the key's order before anything changes. Its holder is the dead letter. The function
                can raise an exception to stop the change.

        Returns:
            The order as it was. It is None if no dead letter holds the key, or if another has held it since `confirm`.
        """
        stored = checked_key(key)
        if (held := _held_order(self._look(), stored)) is None:
            return None
        if confirm:
            confirm(held)
            if (latest := _held_order(self._look(), stored)) is None or latest.holders != held.holders:
                return None
        previous = f"held by dead letter {held.holders[0].message_id}"
        with self._logged("end-hold", described(key=key), reason, previous=previous):
            (was_held,) = controls.clear(self._location.connection, [f"order:{stored}"])
        return held if was_held else None


def _held_order(directory: Directory, key: str) -> Limit | None:
    return next((order for order in directory.describe([f"order:{key}"], []).values() if order.is_held), None)


def _pause_field(actor: str | None, key: str | None, tenant: str | int | None) -> str:
    if [actor, key, tenant].count(None) != 2:
        raise ConfigurationError("Give one of actor, key and tenant.")
    if actor is not None:
        return controls.actor_pause(checked_text(actor, "actor"))
    if key is not None:
        return controls.key_pause(key_or_pattern(key))
    return controls.tenant_pause(checked_tenant(tenant))
