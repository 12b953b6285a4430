"""Copies of the broker's messages, which the waiting room keeps while a worker has them.

A copy has an id of its own. So its job passes guards, waits and is retried exactly as one that the broker still has.
"""

import secrets

from .ids import job_id
from .operations import Store
from .payload import pack
from .replies import Claim

_COPY = "+copy"


def new_claim(store: Store, queue: str, actor: str, message_id: str) -> Claim:
    """Makes up the claim on a new copy. Redis does not, since the worker needs it even if the reply is lost."""
    id = job_id(message_id) + _COPY + secrets.token_hex(4)
    token = f"{store.now()}-{secrets.randbits(40)}@{store.worker}"
    return Claim(id, store.route(queue, actor), token, marks="", waited_seconds=0, rules="[]", payload=b"")


def keep(store: Store, claim: Claim, sent: int, encoded: bytes) -> None:
    store.connection.run(
        "worker/keep", id=claim.id, route=claim.route, sent=sent, claim=claim.token,
        message=pack(encoded, claim.id), lease=store.lease,
    )  # fmt: skip


def is_copy(claim: Claim) -> bool:
    return _COPY in claim.id
