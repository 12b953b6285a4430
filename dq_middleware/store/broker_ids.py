"""Tells apart the brokers whose apps share a namespace, so that a waiting job runs only in the app that sent it.

An address cannot do that, since one broker may have several and two brokers may both be `localhost`. So each broker
gets an id, which is marked on the broker itself. The namespace lists the ids, and a process looks for their marks.
"""

import time
from collections.abc import Collection, Iterable
from itertools import count
from typing import NamedTuple, Protocol

from .connection import Connection
from .ids import ANY_BROKER, broker_id
from .replies import decode_rows

#: An id counts as in use for this long after a worker has last said so.
_IN_USE_SECONDS = 30
_WORKER_REFRESH_SECONDS, _SENDER_REFRESH_SECONDS = 5, 60


class Markable(Protocol):
    """`BrokerAdapter` implements this."""

    @property
    def can_be_marked(self) -> bool: ...
    def address(self) -> str: ...
    def find_marks(self, ids: Collection[str]) -> set[str] | None: ...
    def new_mark(self, free_id: str) -> str: ...
    def put_marks(self, ids: Collection[str]) -> bool | None: ...


class KnownBroker(NamedTuple):
    id: str
    #: The digests of the addresses at which it has been reached, between spaces.
    addresses: str
    age: float
    #: It is negative while a worker uses the broker.
    unused_for: float


class BrokerIds:
    """The ids of one process's broker. Without a broker, jobs are for the workers of any app."""

    def __init__(self, connection: Connection | None = None, broker: Markable | None = None) -> None:
        self._connection, self._broker = connection, broker
        self._address = broker_id(broker.address()) if broker else ANY_BROKER
        #: The id that new jobs get.
        self.own = self._address
        #: The ids whose jobs belong to this broker's workers.
        self.served = sorted({self.own, ANY_BROKER})
        #: All the brokers that use the namespace, the oldest first.
        self.known: list[KnownBroker] = []
        self.is_worker = self._refuses_marks = False
        self._marked: set[str] = set()
        self._looked_for: set[str] = set()
        self._refresh_at = 0.0

    def start_worker(self) -> None:
        self.is_worker, self._refresh_at = True, 0

    def refresh_if_due(self) -> None:
        """Finds the broker's ids, and gives it one if it has none."""
        if self._refresh_at > time.monotonic() or not (self._broker and self._broker.can_be_marked):
            return
        marked = self._marked
        if self.known:
            # Other threads go on with what is known.
            self._refresh_at = time.monotonic() + _WORKER_REFRESH_SECONDS
        self._exchange(marked)
        self._marked = self._find_marks(self._broker) or self._mark_anew(self._broker)
        if self._marked != marked:
            self._exchange(self._marked)
        self._choose()
        self._refresh_at = time.monotonic() + (_WORKER_REFRESH_SECONDS if self.is_worker else _SENDER_REFRESH_SECONDS)

    def look(self) -> None:
        """Like `refresh_if_due`, but changes nothing on the broker or in the namespace."""
        if self._broker and self._broker.can_be_marked:
            self._exchange(())
            self._marked = self._broker.find_marks([each.id for each in self.known]) or set()
            self._choose()

    def _exchange(self, own: Iterable[str]) -> None:
        if self._connection is not None:
            span = _IN_USE_SECONDS if self.is_worker else 0
            reply = self._connection.run("worker/brokers", own=sorted(own), address=self._address, span=span)
            self.known = sorted(decode_rows(KnownBroker, reply), key=lambda each: (-each.age, each.id))

    def _find_marks(self, broker: Markable) -> set[str]:
        """A broker may lose its marks with its data. The processes that know them put them back when a new id shows."""
        candidates = {self._address, *(each.id for each in self.known)} - self._looked_for
        candidates |= {each.id for each in self._at_own_addresses() if each.unused_for < 0}
        if not (candidates := candidates - self._marked) or (found := broker.find_marks(candidates)) is None:
            return self._marked
        self._looked_for |= candidates
        if found and self._marked:
            broker.put_marks(self._marked)
        return self._marked | found

    def _mark_anew(self, broker: Markable) -> set[str]:
        """The id follows from the address, so that processes which start together agree on it."""
        taken = {each.id for each in self.known}
        if self._refuses_marks or not self._looked_for >= taken | {self._address}:
            return set()
        ids = (broker_id(f"{self._address} {number}") if number else self._address for number in count())
        new = broker.new_mark(next(each for each in ids if each not in taken))
        is_marked = broker.put_marks([new])
        self._refuses_marks = is_marked is False
        return {new} if is_marked else set()

    def _own_addresses(self) -> set[str]:
        marked = (each for each in self.known if each.id in self._marked)
        return {self._address, *(address for each in marked for address in each.addresses.split())}

    def _at_own_addresses(self) -> list[KnownBroker]:
        addresses = self._own_addresses()
        return [each for each in self.known if not addresses.isdisjoint(each.addresses.split())]

    def _choose(self) -> None:
        marked, nearby = [each for each in self.known if each.id in self._marked], self._at_own_addresses()
        # While the broker is away, or if it refuses the mark, its address has to do.
        self.own = marked[0].id if marked else nearby[-1].id if nearby else self._address
        by_address = self._own_addresses() - {each.id for each in self.known}
        # An id at this address that no worker has used since ours was made is what the broker had before it was wiped.
        earlier = [
            each.id
            for each in (nearby if marked else ())
            if each.age > marked[0].age and each.unused_for > max(0, marked[0].age - _IN_USE_SECONDS)
        ]
        self.served = sorted({self.own, ANY_BROKER, *self._marked, *by_address, *earlier})
