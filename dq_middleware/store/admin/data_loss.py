"""Finds the settings with which a Redis would lose waiting jobs or locks. A worker and `dqm check` both ask here."""

from contextlib import suppress
from typing import Literal, NamedTuple

from ...core.errors import ConfigurationError, ScriptError, StoreError
from ..connection import Connection, is_same_database
from ..link import Client, describe
from .server import server_facts


class Risk(NamedTuple):
    code: Literal["redis-evicts", "redis-forgets", "redis-unknown"]
    text: str


def check_keeps_data(store: Connection, broker: Client | None) -> None:
    """Raises `ConfigurationError` if the Redis is known to lose data. One that is silent or unreachable passes."""
    try:
        causes = [risk.text for risk in data_loss_risks(store, broker) if risk.code != "redis-unknown"]
    except (StoreError, ScriptError):
        return
    if causes:
        raise ConfigurationError(
            f"The worker does not start. {' '.join(causes)} "
            "For development, set DQ_ALLOW_DATA_LOSS=1 or pass allow_data_loss=True to start anyway."
        )


def data_loss_risks(store: Connection, broker: Client | None) -> list[Risk]:
    """`broker` is the client of the Redis broker, or None if the broker is not Redis."""
    facts, server = server_facts(store), describe(store.client)
    policy, memory, has_file = map(facts.get, ("maxmemory_policy", "maxmemory", "aof_enabled"))
    # A server that is a replica itself has just been replaced by a failover.
    replicas = "1" if facts.get("role") == "slave" else facts.get("connected_slaves")
    risks = []
    if policy not in (None, "noeviction") and memory not in (None, "0"):
        text = (
            f"{server} evicts keys when it is full ({policy}), and so can lose locks, counts and waiting jobs. "
            "Set maxmemory-policy to noeviction."
        )
        risks.append(Risk("redis-evicts", text))
    # In the broker's own Redis, a waiting job is as safe as any other message.
    if has_file == replicas == "0" and not _is_the_broker(store, facts, broker):
        text = (
            f"{server} has neither an append-only file nor a replica, so a restart loses the waiting jobs, which the "
            "broker no longer has. Set appendonly to yes, or give it a replica with automatic failover."
        )
        risks.append(Risk("redis-forgets", text))
    if policy is None or has_file is None:
        risks.append(Risk("redis-unknown", f"{server} does not tell whether it evicts keys or persists them."))
    return risks


def _is_the_broker(store: Connection, facts: dict[str, str], broker: Client | None) -> bool:
    if broker is None:
        return False
    if is_same_database(broker, store.client):
        return True
    # One server has several databases, and may have several addresses.
    other = Connection(broker, store.namespace)
    try:
        with suppress(StoreError, ScriptError):
            return server_facts(other).get("run_id", "") == facts.get("run_id")
        return describe(broker) == describe(store.client)
    finally:
        other.close()
