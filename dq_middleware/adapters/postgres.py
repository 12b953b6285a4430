"""dramatiq-postgres. Unlike other third-party brokers, it can say which database it is, and keeps one row per job."""

import re
import sys
import uuid
from functools import cached_property
from typing import Any, cast

from dramatiq import Broker, Message, MessageProxy

from ..core.message_options import SEND_ID
from .generic import GenericAdapter, GenericConsumer

_MODULE = "dramatiq_postgres.broker"
# Neither a new host name nor a failover changes these, and a database that is restored from a dump has others.
_IDENTITY = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
_CONNECT_SECONDS = 2
_ACKNOWLEDGE = """
    DELETE FROM {table}
    WHERE message_id = %s AND queue_name = %s AND state = 'consumed'
        AND message->'options'->>%s IS NOT DISTINCT FROM %s
"""


def is_postgres(broker: Broker) -> bool:
    return isinstance(broker, getattr(sys.modules.get(_MODULE), "PostgresBroker", ()))


def _table() -> str:
    # The broker keeps its `schema` and `prefix` only in the text of its queries.
    (table,) = re.findall(r"INSERT INTO (.+)", sys.modules[_MODULE].QUERIES.ENQUEUE)
    return str(table)


class _PostgresConsumer(GenericConsumer):
    @cached_property
    def _query(self) -> str:
        return _ACKNOWLEDGE.format(table=_table())

    def _prepare(self, message: MessageProxy) -> None:
        super()._prepare(message)
        vars(message)[SEND_ID] = message.options.pop(SEND_ID, None)

    def _ack(self, message: MessageProxy) -> None:
        """Deletes the row only if it still holds this send of the message.

        A retry takes over the row, and may be running by now. The broker's own `ack` would delete the row under it, so
        that neither a crash nor a failure would leave a trace of the job.
        """
        module, consumer = sys.modules[_MODULE], cast(Any, self._consumer)
        row = (message.message_id, message.queue_name, SEND_ID, vars(message)[SEND_ID])

        def delete_row() -> None:
            with module.transaction(consumer.pool) as cursor:
                cursor.execute(self._query, row)

        module.raise_connection_error(delete_row)()
        consumer.in_processing.discard(message.message_id)
        consumer.wakeup.set()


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
        return " ".join([super().address(), *map(str, database), _table()])

    def consume(self, queue: str, prefetch: int, timeout: int) -> GenericConsumer:
        return _PostgresConsumer(self, self._open_consumer(queue, prefetch, timeout), queue, prefetch)

    def _send(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        return super()._send(message.copy(options={SEND_ID: uuid.uuid4().hex}), delay=delay)
