"""How `acquire`, `send_many` and `JobSet` find `JobMiddleware`, which is in a package above theirs."""

from typing import Any, ClassVar

from dramatiq import Broker, get_broker

from .errors import ConfigurationError


class Host:
    """The base class of `JobMiddleware`."""

    #: Set by the test kit, whose broker need not be the global one.
    _broker_under_test: ClassVar[Broker | None] = None

    def _quotas(self, broker: Broker) -> Any:
        """Returns the broker's `acquiring.Quotas`."""
        raise NotImplementedError

    def _job_sets(self, broker: Broker) -> Any:
        """Returns the broker's `job_set.JobSets`."""
        raise NotImplementedError


def or_global(broker: Broker | None) -> Broker:
    return broker or Host._broker_under_test or get_broker()


def host_of(broker: Broker | None, user: str) -> tuple[Host, Broker]:
    """Returns the middleware of this broker or the global one, and that broker. `user` is named in the error."""
    broker = or_global(broker)
    for middleware in broker.middleware:
        if isinstance(middleware, Host):
            return middleware, broker
    raise ConfigurationError(
        f"{user} needs JobMiddleware on Dramatiq's global broker: call dq_middleware.setup() first, "
        "or add the middleware to your broker and pass that to dramatiq.set_broker()."
    )
