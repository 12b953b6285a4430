"""Reads what workers report as they check in."""

from ...core.keys import readable_key
from ...records.fleet import ActivityStep, RunningJobs, WorkerStatus
from ..connection import Connection
from ..format import Key
from ..operations import CHECK_IN_SECONDS, REPORT_SECONDS
from ..paging import Scan
from ..replies import decode_rows
from . import history
from .directory import Directory

_SILENT_SECONDS = CHECK_IN_SECONDS + 5
_LISTED_SECONDS = 60


def read_workers(directory: Directory) -> list[WorkerStatus]:
    def status(record: history.Record) -> WorkerStatus:
        fields, age = record.fields, directory.age_of(record.time)
        running = [RunningJobs(*each) for each in fields["running"]]
        return WorkerStatus(
            readable_key(record.id), fields["threads"], fields["stuck"], fields["queues"], running,
            fields["uptime"] + age, age, age > _SILENT_SECONDS,
        )  # fmt: skip

    # Paging by time would miss a worker that reports during the read, so each record is looked up by its name.
    names = [name for name, _ in Scan(directory.connection, f"log-order:{Key.WORKERS}")]
    records = history.look_up(directory, Key.WORKERS, names).values()
    recent = (each for each in records if each.fields and directory.age_of(each.time) < _LISTED_SECONDS)
    return sorted(map(status, recent), key=lambda worker: worker.name)


def read_activity(connection: Connection) -> list[ActivityStep]:
    return decode_rows(ActivityStep, connection.run("admin/activity", delay=REPORT_SECONDS + 0.5))
