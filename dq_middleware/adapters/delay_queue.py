"""Takes messages out of the queue in which one of Dramatiq's consumer threads holds them until they are due."""

import heapq
import threading
from collections.abc import Collection

from dramatiq import MessageProxy

from .worker import mutex_of


def drop_delayed(messages: Collection[MessageProxy]) -> None:
    """Makes the calling consumer thread forget these messages."""
    if not messages or (queue := getattr(threading.current_thread(), "delay_queue", None)) is None:
        return
    dropped = set(map(id, messages))
    with mutex_of(queue):
        count = len(queue.queue)
        queue.queue[:] = [item for item in queue.queue if id(item.message) not in dropped]
        heapq.heapify(queue.queue)
    for _ in range(count - len(queue.queue)):
        queue.task_done()
