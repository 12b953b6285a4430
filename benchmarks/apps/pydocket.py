"""pydocket, polling every 10 ms in place of its default 250. Run as a program, it is one worker process."""

import asyncio
import os
import sys
from collections.abc import Iterable
from datetime import timedelta

from docket import ConcurrencyLimit, Docket, RateLimit, Worker

from .probe import record, wait_for_the_gun

POLL = timedelta(milliseconds=10)
_HUNDRED_PER_SECOND = RateLimit(100, per=timedelta(seconds=1))
_ONE, _THREE = ConcurrencyLimit(max_concurrent=1), ConcurrencyLimit(max_concurrent=3)


async def _work(n: int, seconds: float) -> None:
    record("starts", n)
    if seconds:
        await asyncio.sleep(seconds)
    record("ends", n)


async def rate(n: int, seconds: float = 0, limit: RateLimit = _HUNDRED_PER_SECOND) -> None:
    await _work(n, seconds)


async def lock(n: int, seconds: float, limit: ConcurrencyLimit = _ONE) -> None:
    await _work(n, seconds)


async def slots(n: int, seconds: float, limit: ConcurrencyLimit = _THREE) -> None:
    await _work(n, seconds)


async def send(url: str, job: str, calls: Iterable[tuple[object, ...]]) -> None:
    async with Docket(url=url) as docket:
        for arguments in calls:
            await docket.add(globals()[job])(*arguments)


async def _serve(concurrency: int) -> None:
    async with Docket(url=os.environ["DQ_BROKER_URL"]) as docket:
        for task in (rate, lock, slots):
            docket.register(task)
        worker = Worker(docket, concurrency=concurrency, minimum_check_interval=POLL, scheduling_resolution=POLL)
        async with worker:
            wait_for_the_gun()
            await worker.run_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
