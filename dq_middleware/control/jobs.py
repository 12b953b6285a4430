"""One job: what holds it up, how it ended, and its cancel."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal, get_args

from dramatiq import Message

from ..core.errors import ConfigurationError, NotFoundError, StoreError
from ..core.kinds import KINDS
from ..store import logs
from ..store.admin import history, notices, waiting
from ..store.admin.directory import Directory
from ..store.admin.finding import ids_of, resent_ids
from ..store.admin.views import CancelledJob, EndedJob, EndState, Explanation, JobDetails, WaitingJob
from ..store.ids import job_id
from ..store.payload import decoded_message
from .arguments import described, optional_text, page_of
from .base import Commands
from .message_ids import completed, is_start_of_uuid, is_uuid, starting_with, typed_id
from .place import opened

_UNREADABLE = "The message could not be decoded. For the app's own encoder, use --app."


class JobCommands(Commands):
    def why(self, message_id: str) -> Explanation:
        """Says what holds a job up and when it should start, or how it ended. The start of its id is enough."""
        directory, given = self._look(), typed_id(message_id)
        found = self._explain(directory, given)
        if found.state == "unknown" and not found.cancel_requested and not is_uuid(given):
            whole = completed(directory, given, _outcome_logs(directory), is_live=True)
            found = self._explain(directory, whole) if whole else found
        return found

    def message_ids(self, start: str, *, limit: int = 30) -> list[str]:
        """The ids that begin so, among the jobs that `why` knows. It searches all of them."""
        directory = self._look()
        return page_of(starting_with(directory, typed_id(start), _outcome_logs(directory), is_live=True), limit, 0)

    def details(self, message_id: str) -> JobDetails:
        """The arguments of a waiting job or a dead letter, whatever their size, and the traceback of a failure."""
        directory, given = self._look(), typed_id(message_id)
        if row := waiting.payload_of(directory, given):
            return _from_message(waiting.decoded(row.payload, row.id), _UNREADABLE)
        job = job_id(given)
        letter = next(_dead_letters(directory, job), None)
        record = letter or history.look_up(directory, logs.ENDS, [job]).get(job)
        details = self._from_dead_letter(directory, history.ended_job(directory, letter)) if letter else JobDetails()
        return replace(
            details, is_dead_letter=bool(letter), traceback=record and history.traceback_of(directory, record)
        )

    def _from_dead_letter(self, directory: Directory, letter: EndedJob) -> JobDetails:
        try:
            adapter = self._workers_broker(directory)
            if not adapter.can_peek:
                return JobDetails(warning="This broker cannot show a dead letter without taking it from its queue.")
            with opened(adapter) as admin:
                messages = filter(None, map(decoded_message, admin.peek_near(letter.queue, letter.at)))
                found = next((each for each in messages if str(each.message_id) == letter.message_id), None)
        except (ConfigurationError, StoreError) as error:
            return JobDetails(warning=f"The broker was not asked for the dead letter. {error}")
        return _from_message(found, "The dead letter was not found on the broker, or could not be decoded.")

    def cancel(self, message_id: str, *, reason: str = "") -> CancelledJob:
        """Cancels a job that waits, interrupts one that runs, and has workers drop any other if it arrives."""
        directory, given = self._look(), typed_id(message_id)
        if is_start_of_uuid(given) and self._explain(directory, given).state == "unknown":
            if not (whole := completed(directory, given, _outcome_logs(directory), is_live=True)):
                raise NotFoundError(f"No known job has an id that begins with {given!r}. Give the whole id.")
            given = whole
        with self._logged("cancel", described(job=given), reason) as change:
            change.result = state = self._cancel(given, reason)
        return CancelledJob(given, state)

    def history(
        self, *, actor: str | None = None, state: EndState | None = None, limit: int = 30, offset: int = 0
    ) -> list[EndedJob]:
        """The jobs that were skipped, were cancelled or have failed for good, the latest first."""
        if state not in (None, *get_args(EndState)):
            raise ConfigurationError(f"state must be one of {', '.join(get_args(EndState))}, not {state!r}.")
        directory, wanted = self._look(), optional_text(actor, "actor")
        names = [logs.SKIPS] * (state in (None, "skipped")) + [logs.ENDS] * (state != "skipped")

        def fits(record: history.Record) -> bool:
            job = history.ended_job(directory, record)
            return wanted in (None, job.actor) and state in (None, job.state)

        records = takewhile(
            lambda each: not history.is_expired(directory, each), history.latest_first(directory, *names)
        )
        return history.ended_jobs(directory, page_of(filter(fits, records), limit, offset))

    def _cancel(self, message_id: str, reason: str) -> Literal["cancelled", "interrupting", "requested"]:
        job = job_id(message_id)

        def cancel_waiting() -> tuple[bool, bool]:
            """Whether the room has the job, and whether a worker has it."""
            directory = self._look()
            ids = list({*ids_of(directory, message_id), *resent_ids(directory, job)})
            running = waiting.cancel(directory, ids, discard=False, by=self._operator, reason=reason).running
            return bool(ids), bool(running or waiting.leases_of(directory, message_id))

        is_in_room, is_running = cancel_waiting()
        if is_in_room and not is_running:
            return "cancelled"
        connection = self._place.connection
        number = notices.request_cancel(connection, job, self._operator, reason)
        is_interrupted = notices.wait_until_heard(connection, number, job)
        # It may have gone to wait in the meantime.
        if cancel_waiting() == (True, False) and not is_running:
            return "cancelled"
        return "interrupting" if is_running or is_interrupted else "requested"

    def _explain(self, directory: Directory, message_id: str) -> Explanation:
        job, live = job_id(message_id), waiting.explain(directory, message_id)
        request = history.look_up(directory, logs.CANCELS.name, [job]).get(job)
        is_requested = request is not None and directory.age_of(request.time) < logs.CANCELS.seconds
        if live is not None and live.state != "cancelled":
            return replace(live, layer=self._layer_of(directory, live), cancel_requested=is_requested)

        records = (
            record for log in (logs.SKIPS, logs.ENDS) for record in history.look_up(directory, log, [job]).values()
        )
        recent = [record for record in records if not history.is_expired(directory, record)]
        letters = [] if live or recent else list(_dead_letters(directory, job))
        if not (recent or letters):
            return live or Explanation(None, [], message_id=message_id, cancel_requested=is_requested)
        (ended,) = history.ended_jobs(directory, [max(recent or letters, key=lambda record: record.time)])
        return replace(
            live or Explanation(WaitingJob(message_id, ended.actor, ended.queue, ended.state, None), []),
            message_id=message_id,
            state="cancelled" if live else ended.state,
            layer=ended.layer,
            key=ended.key,
            cause=ended.error,
            ended=ended,
        )

    def _layer_of(self, directory: Directory, found: Explanation) -> str | None:
        """The room knows only the kind of guard that a job waits for, and two layers can share one."""
        if found.job is None or found.job.kind in (None, "order"):
            return "InOrder" if found.job and found.job.kind else None
        outline = directory.outlines.get(found.job.actor)
        fitting = (
            [each.layer for each in outline.guards if KINDS[each.variant[0]].name == found.job.kind] if outline else []
        )
        return fitting[0] if len(set(fitting)) == 1 else None


def _from_message(message: Message[Any] | None, if_missing: str) -> JobDetails:
    if message is None:
        return JobDetails(warning=if_missing)
    retries = message.options.get("retries")
    return JobDetails(list(message.args), message.kwargs, retries if type(retries) is int else 0)


def _outcome_logs(directory: Directory) -> list[str]:
    return [logs.SKIPS, logs.ENDS, *map(logs.dead_letter_log, directory.queues())]


def _dead_letters(directory: Directory, job: str) -> Iterator[history.Record]:
    """Their index keeps a failure for longer than the history may."""
    for queue in directory.queues():
        yield from history.look_up(directory, logs.dead_letter_log(queue), [job]).values()
