"""The adapter for Dramatiq's stub broker, whose `join` must also wait for the jobs in the waiting room."""

from collections.abc import Iterator
from functools import partial

from dramatiq import MessageProxy
from dramatiq.brokers.stub import _StubMessageProxy

from .admin import MemoryAdmin
from .broker import BrokerAdapter
from .worker import mutex_of, plain_message


class StubAdapter(BrokerAdapter):
    kind = "stub"
    needs_store = False
    joins_waiting_jobs = True

    def open_admin(self) -> MemoryAdmin:
        broker = self.broker
        return MemoryAdmin(
            broker.dead_letters_by_queue,
            partial(type(broker).enqueue, broker),
            lambda queue: broker.queues[queue].qsize() if queue in broker.queues else 0,
        )

    def count_waiting(self, queue: str, change: int) -> None:
        tasks = self.broker.queues[queue]
        if change > 0:
            with mutex_of(tasks):
                tasks.unfinished_tasks += change
        for _ in range(min(-change, tasks.unfinished_tasks)):
            tasks.task_done()

    def woken_job_ended(self, woken: MessageProxy) -> None:
        if woken.failed:
            dead = _StubMessageProxy(plain_message(woken))
            dead.stuff_exception(woken._exception or Exception("unknown"))
            # A worker does this to each message. The stub's own class decides whether `join` still needs the exception.
            dead.clear_exception()
            self.broker.dead_letters_by_queue[woken.queue_name].append(dead)
        self.count_waiting(woken.queue_name, -1)

    def _bodies_to_flush(self, queue: str) -> Iterator[bytes]:
        yield from self.broker.queues[queue].queue.copy()
