"""The queues and actors that the live workers serve, as they reported them when they checked in (check_in.lua)."""

from ..connection import Connection
from ..ids import split_route


class Fleet:
    def __init__(self, connection: Connection) -> None:
        texts = (text.decode(errors="replace") for text in connection.run("admin/fleet"))
        self._served = [{each.partition("=")[0] for each in text.split()} for text in texts]

    @property
    def is_empty(self) -> bool:
        return not self._served

    def serves(self, route: str) -> bool:
        broker, queue, actor = split_route(route)
        return any(broker + queue in ids and actor in ids for ids in self._served)
