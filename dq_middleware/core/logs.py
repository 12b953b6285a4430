"""Writes events to the `dq_middleware` logger. Users' text is formatted with `%r`, so it cannot forge a log line."""

import logging

from . import events

logger = logging.getLogger("dq_middleware")

_REFUSALS = {
    "wait": "waits for",
    "skip": "was skipped by",
    "fail": "was failed by",
    "run": "runs in spite of",
}
_LOSSES = {"release_after": "it ran past release_after", "lapsed": "its lease lapsed or was taken away"}


def log_events(source: events.Events) -> None:
    source.listen(events.Refused, _refused)
    source.listen(events.ThrottleTripped, _tripped)
    source.listen(events.JobCancelled, _cancelled)
    source.listen(events.JobSetFinished, _set_finished)
    source.listen(events.JobStuck, _stuck)
    source.listen(events.LockLost, _lock_lost)
    source.listen(events.MessageSetAside, _set_aside)
    source.listen(events.DataSetAside, _data_set_aside)
    source.listen(events.SendRefused, _send_refused)
    source.listen(events.OutageBegan, _outage_began)
    source.listen(events.OutageEnded, _outage_ended)


def _log(level: int, job: events.Subject, text: str, *values: object) -> None:
    if logger.isEnabledFor(level):
        logger.log(level, f"Job %r of %r {text}", job.message_id, job.actor, *values)


def _refused(event: events.Refused) -> None:
    level = logging.INFO if event.action == "skip" else logging.DEBUG
    where = f" on key {event.key!r}" if event.key else ""
    _log(level, event.job, "%s %s%s.", _REFUSALS[event.action], event.layer, where)


def _tripped(event: events.ThrottleTripped) -> None:
    _log(
        logging.WARNING,
        event.job,
        "tripped the throttle on key %r. It raised %r.",
        event.key,
        event.cause,
    )


def _cancelled(event: events.JobCancelled) -> None:
    _log(logging.WARNING, event.job, "was cancelled %s.", "as it ran" if event.was_running else "before it started")


def _set_finished(event: events.JobSetFinished) -> None:
    done = event.progress
    level, remark = (logging.WARNING, ", but was abandoned") if done.is_abandoned else (logging.INFO, "")
    logger.log(
        level,
        "Job set %r has finished%s: %d completed, %d skipped, %d failed and %d cancelled.",
        done.name, remark, done.completed, done.skipped, done.failed, done.cancelled,
    )  # fmt: skip


def _stuck(event: events.JobStuck) -> None:
    _log(
        logging.WARNING,
        event.job,
        "%s in a call that has not returned, and keeps its locks:\n%s",
        "was cancelled" if event.is_cancelled else "timed out",
        event.stack,
    )


def _lock_lost(event: events.LockLost) -> None:
    key = event.key
    if event.job.message_id:
        _log(logging.WARNING, event.job, "lost its lock on key %r while running: %s.", key, _LOSSES[event.reason])
    else:
        logger.warning("A caller of acquire() lost its lock on key %r while running: %s.", key, _LOSSES[event.reason])


def _set_aside(event: events.MessageSetAside) -> None:
    _log(logging.ERROR, event.job, "cannot be decoded, and goes to the dead letters of %r.", event.job.queue)


def _data_set_aside(event: events.DataSetAside) -> None:
    logger.error("Stored data %r could not be used, and is set aside in Redis under %r.", event.what, event.where)


def _send_refused(event: events.SendRefused) -> None:
    text = "has a message for %r that can never be sent. Unless it is retried, the job goes to the dead letters. %r"
    _log(logging.ERROR, event.job, text, event.actor, event.cause)


def _outage_began(event: events.OutageBegan) -> None:
    logger.error("The %s is unavailable, and is tried until it is back. %s", event.service, event.cause)


def _outage_ended(event: events.OutageEnded) -> None:
    logger.info("The %s is back after %.1f s.", event.service, event.seconds)
