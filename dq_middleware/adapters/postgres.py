"""dramatiq-postgres. It is treated like any third-party broker, except that its database can say which one it is."""

import re
import sys

from dramatiq import Broker

from .generic import GenericAdapter

_MODULE = "dramatiq_postgres.broker"
# Neither a new host name nor a failover changes these, and a database that is restored from a dump has others.
_IDENTITY = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
_CONNECT_SECONDS = 2


def is_postgres(broker: Broker) -> bool:
    return isinstance(broker, getattr(sys.modules.get(_MODULE), "PostgresBroker", ()))


class PostgresAdapter(GenericAdapter):
    def address(self) -> str:
        from psycopg.conninfo import conninfo_to_dict

        options, pool = {}, self.broker.pool
        # A pool of the user's own may have functions in their place.
        if isinstance(pool.conninfo, str) and not callable(pool.kwargs):
            options = conninfo_to_dict(pool.conninfo) | (pool.kwargs or {})
        return self._queues_in(*(options.get(each) for each in ("host", "port", "dbname")))

    def identity(self) -> str | None:
        from psycopg import Error
        from psycopg.rows import tuple_row

        try:
            with self.broker.pool.connection(timeout=_CONNECT_SECONDS) as connection:
                return self._queues_in(*connection.cursor(row_factory=tuple_row).execute(_IDENTITY).fetchone())
        except Error:
            return None

    def _queues_in(self, *database: object) -> str:
        # The broker keeps its `schema` and `prefix` only in the text of its queries.
        table = re.findall(r"INSERT INTO (.+)", sys.modules[_MODULE].QUERIES.ENQUEUE)
        return " ".join([super().address(), *map(str, database), *table])
