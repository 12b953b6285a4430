"""Fills a namespace through the workers' own scripts, for tests that need no worker."""

import uuid

import dramatiq

from dq_middleware.core.keys import stored_key
from dq_middleware.core.rules import Rule, microseconds
from dq_middleware.store.connection import Connection
from dq_middleware.store.ids import ANY_BROKER, actor_id, job_id, queue_id, route_id
from dq_middleware.store.operations import Store
from dq_middleware.store.outlines import ActorOutline
from dq_middleware.store.payload import pack
from dq_middleware.store.requests import Arrival, CheckIn, RegisteredActor

from ..store.model import CODE, served

OUTLINE = ActorOutline("default", [], True, "redis").encode()


def rate(key, most, window=3600, cost=1, smooth=False):
    return Rule(
        "r", "w", stored_key(key), max=most * 1000, window=microseconds(window), cost=cost * 1000, is_smooth=smooth
    )


def lock(key):
    return Rule("l", "w", stored_key(key), max=1)


class Room:
    def __init__(self, server, actors=("job", "other"), lease=600):
        self.namespace = f"t{uuid.uuid4().hex[:10]}"
        self.env = {"DQ_REDIS_URL": server.url, "DQ_NAMESPACE": self.namespace}
        self.store = Store(Connection(server.client, self.namespace), "host:1", lease, 10**7)
        names = [(queue_id("default"), "default"), *((actor_id(actor), actor) for actor in actors)]
        self.store.register(names, [RegisteredActor(actor_id(actor), CODE, OUTLINE) for actor in actors], [ANY_BROKER])
        self._served = served([route_id(ANY_BROKER, "default", actor) for actor in actors])
        self._sent = self.store.now()

    def present(self, *rules, actor="job", args=(), message_id=None):
        """A job arrives at its guards, and runs for ever or waits. Gives its message id."""
        message = dramatiq.Message("default", actor, args, {}, {}, message_id or str(uuid.uuid4()))
        self._sent += 1
        arrival = Arrival(job_id(message.message_id), route_id(ANY_BROKER, "default", actor), self._sent, "", code=CODE)
        self.store.admit(arrival, map(Rule.encode, rules), 0, pack(message.encode(), arrival.id), ())
        return message.message_id

    def check_in(self):
        self.store.check_in(CheckIn(self._served, "", 600, "0", [], {}, {}))

    def wake(self, threads=8):
        return self.store.wake(self._served, threads).claims
