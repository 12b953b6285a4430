"""The command that lists how jobs have ended."""

from itertools import takewhile
from typing import get_args

from ..core.errors import ConfigurationError
from ..records.ended_jobs import EndedJob, EndState
from ..store import logs
from ..store.admin import history
from .arguments import optional_text, page_of
from .base import Commands


class HistoryCommands(Commands):
    def history(
        self, *, actor: str | None = None, state: EndState | None = None, limit: int = 30, offset: int = 0
    ) -> list[EndedJob]:
        """Lists the jobs that were skipped, were cancelled or have failed permanently, newest first.

        Args:
            actor: Only the jobs of this actor.
            state: Only the jobs in this state: `skipped`, `cancelled` or `failed`.
            limit: The maximum number of jobs to return.
            offset: The number of jobs to skip, for paging.
        """
        if state not in (None, *get_args(EndState)):
            raise ConfigurationError(f"state must be one of {', '.join(get_args(EndState))}, not {state!r}.")
        directory, wanted = self._look(), optional_text(actor, "actor")
        names = [logs.SKIPS, logs.ENDS] if state is None else [logs.SKIPS if state == "skipped" else logs.ENDS]

        def fits(record: history.Record) -> bool:
            job = history.ended_job(directory, record)
            return wanted in (None, job.actor) and state in (None, job.state)

        records = takewhile(
            lambda each: not history.is_expired(directory, each), history.latest_first(directory, *names)
        )
        return history.ended_jobs(directory, page_of(filter(fits, records), limit, offset))
