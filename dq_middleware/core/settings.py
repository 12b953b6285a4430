"""The settings of `JobMiddleware`, and the helpers that read and check them."""

import os
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from .errors import ConfigurationError
from .values import check_choice, count_of, seconds_of

OnStoreError: TypeAlias = Literal["wait", "fail", "run"]

DEFAULT_NAMESPACE = "dramatiq"
DEFAULT_HISTORY, DEFAULT_HISTORY_TTL = 10_000, 7 * 86400


@dataclass(frozen=True)
class Settings:
    on_store_error: OnStoreError
    lease: float
    max_waiting: int
    max_message_bytes: int
    max_stuck: int
    max_crashes: int | None
    history: int = DEFAULT_HISTORY
    history_ttl: float = DEFAULT_HISTORY_TTL


def checked_settings(
    on_store_error: OnStoreError,
    lease: object,
    max_waiting: int,
    max_message_bytes: int,
    max_stuck: int,
    max_crashes: int | None,
    history: int,
    history_ttl: object,
) -> Settings:
    try:
        check_choice(on_store_error, "on_store_error", get_args(OnStoreError))
        lease_seconds = seconds_of(lease, "lease")
        if lease_seconds < 0.5:
            raise ValueError(f"lease must be half a second or more, not {lease!r}")
        return Settings(
            on_store_error,
            lease_seconds,
            count_of(max_waiting, "max_waiting"),
            count_of(max_message_bytes, "max_message_bytes"),
            count_of(max_stuck, "max_stuck"),
            None if max_crashes is None else count_of(max_crashes, "max_crashes"),
            0 if history == 0 else count_of(history, "history, unless it is 0,"),
            seconds_of(history_ttl, "history_ttl"),
        )
    except ValueError as error:
        raise ConfigurationError(f"JobMiddleware: {error}.") from None


def from_environment(name: str) -> str | None:
    """Returns an environment variable, or None if it is unset or empty, as Compose and Kubernetes often leave it."""
    return os.environ.get(name) or None


def allows_data_loss(given: object) -> bool:
    """Checks the option `allow_data_loss`, or reads its environment variable if the option is None."""
    if not isinstance(given, bool | None):
        raise ConfigurationError(f"JobMiddleware: allow_data_loss must be True or False, not {given!r}.")
    if given is not None:
        return given
    text = (from_environment("DQ_ALLOW_DATA_LOSS") or "0").strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ConfigurationError(f"DQ_ALLOW_DATA_LOSS must be 1 or 0, not {text!r}.")
    return text in ("1", "true", "yes", "on")


def checked_namespace(namespace: str) -> str:
    """Checks the namespace, and returns it without the braces that Dramatiq's namespace needs on Redis Cluster."""
    bare = re.sub(r"[{}]", "", str(namespace))
    if not re.fullmatch(r"[\w.:/@-]{1,100}", bare, re.ASCII):
        raise ConfigurationError(
            f"The namespace must be 1 to 100 letters, digits or _ . : / @ -, not {namespace!r}; set DQ_NAMESPACE."
        )
    return bare
