"""Reads and changes what the waiting room keeps about the dead letters of `InOrder` jobs (dead_orders.lua)."""

import hashlib
from collections.abc import Collection, Sequence

from ..connection import Connection
from ..paging import Scan
from ..payload import pack
from .controls import clear


def numbers_of(connection: Connection, jobs: Sequence[str]) -> dict[str, int]:
    """Returns the places that these dead letters had in their keys' order. Those without `InOrder` are left out."""
    numbers = connection.run("admin/dead_orders", ids=jobs)
    return {job: int(number) for job, number in zip(jobs, numbers, strict=True) if number}


def replay(
    connection: Connection, job: str, letter: bytes, dead_sent: int, message: bytes, sent: int, set_id: str
) -> str:
    """Puts a dead letter's job back into its key's order, and returns replay.lua's verdict."""
    digest = hashlib.blake2b(letter, digest_size=8).hexdigest()
    verdict: bytes = connection.run(
        "admin/replay",
        id=job,
        letter=digest,
        dead_sent=dead_sent,
        sent=sent,
        message=pack(message, job),
        job_set=set_id,
    )
    return verdict.decode()


def end_blocks(connection: Connection, jobs: Collection[str]) -> None:
    """Lets the keys go on that the dead letters of these jobs block."""
    blocks = Scan(connection, "order-blocks") if jobs else ()
    clear(connection, [f"order:{key}" for key, block in blocks if block.partition(" ")[2].partition("+")[0] in jobs])
