"""Operations on a Redis as a whole."""

from typing import Any

from ..connection import Connection
from ..failures import REDIS_ERRORS


def check_reachable(connection: Connection) -> None:
    server_facts(connection)


def server_facts(connection: Connection) -> dict[str, str]:
    """Returns INFO's fields, by name. The result is empty if the server does not provide them."""
    lines = connection.run("admin/info").decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def remove_namespace(connection: Connection) -> None:
    """Deletes all the keys of the namespace, including the Redis broker's. It is meant for the demo's namespace."""
    client: Any = connection.client
    try:
        for prefix in (connection.root, f"{connection.namespace}:"):
            for key in list(client.scan_iter(f"{prefix}*", count=1000)):
                client.delete(key)
    except REDIS_ERRORS as error:
        raise connection.explain(error) from None
