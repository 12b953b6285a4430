"""The command that lists how jobs have ended."""

from itertools import takewhile
from typing import get_args

from ..core.errors import ConfigurationError
from ..records.ended_jobs import EndedJob, EndState
from ..store import logs
from ..store.admin import history, successes
from .arguments import checked_tenant, optional_text, page_of
from .base import Commands


class HistoryCommands(Commands):
    def history(
        self,
        *,
        actor: str | None = None,
        tenant: str | int | None = None,
        state: EndState | None = None,
        limit: int = 30,
        offset: int = 0,
    ) -> list[EndedJob]:
        """Lists the jobs that were skipped, were cancelled or have failed permanently, newest first.

        The jobs that have succeeded are listed only with `state="completed"`.

        Args:
            actor: Only the jobs of this actor.
            tenant: Only the jobs of this `FairShare` tenant.
            state: Only the jobs in this state: `completed`, `skipped`, `cancelled` or `failed`.
            limit: The maximum number of jobs to return.
            offset: The number of jobs to skip, for paging.
        """
        if state not in (None, *get_args(EndState)):
            raise ConfigurationError(f"state must be one of {', '.join(get_args(EndState))}, not {state!r}.")
        actor, stored_tenant = optional_text(actor, "actor"), None if tenant is None else checked_tenant(tenant)
        directory = self._look()
        if state == "completed":
            found = successes.latest_first(directory, actor=actor, tenant=stored_tenant)
            return [successes.ended_job(directory, each) for each in page_of(found, limit, offset)]

        names = [logs.SKIPS, logs.ENDS] if state is None else [logs.SKIPS if state == "skipped" else logs.ENDS]

        def fits(record: history.Record) -> bool:
            if stored_tenant not in (None, record.fields.get("tenant")):
                return False
            job = history.ended_job(directory, record)
            return actor in (None, job.actor) and state in (None, job.state)

        records = takewhile(
            lambda each: not history.is_expired(directory, each), history.latest_first(directory, *names)
        )
        return history.ended_jobs(directory, page_of(filter(fits, records), limit, offset))
