"""Searches the log of the jobs that have succeeded. Redis looks for a piece of text, and returns only those pages."""

import heapq
from collections.abc import Iterator
from contextlib import suppress

from ...records.ended_jobs import EndedJob
from ..ids import actor_id, message_id_of, split_route
from ..successes import Success
from .directory import Directory, tenant_name


def last_success(directory: Directory, job: str) -> Success | None:
    return next((each for each in _search(directory, f"\n{job} ") if each.id == job), None)


def ids_starting_with(directory: Directory, start: str) -> Iterator[str]:
    return (each.id for each in _search(directory, f"\n{start}"))


def latest_first(directory: Directory, *, actor: str | None, tenant: str | None) -> Iterator[Success]:
    """Yields the latest success of each job that fits. `tenant` is in its stored form."""
    wanted_actor = actor and actor_id(actor)
    # The actor's id is the end of the route, and the tenant follows it.
    text = (wanted_actor or "") + (f" {tenant}\n" if tenant else " ")
    seen: set[str] = set()
    for success in _search(directory, text):
        fits = wanted_actor in (None, split_route(success.route).actor) and tenant in (None, success.tenant)
        if fits and success.id not in seen:
            seen.add(success.id)
            yield success


def ended_job(directory: Directory, success: Success) -> EndedJob:
    return EndedJob(
        message_id_of(success.id),
        *directory.actor_and_queue(success.route),
        state="completed",
        at=success.ended_at / 1e6,
        age=directory.age_of(success.ended_at),
        tenant=tenant_name(success.tenant),
        ran_for=success.run_time / 1e6,
    )


def _search(directory: Directory, text: str) -> Iterator[Success]:
    """Yields the successes whose line has the text, latest first. Newlines stand for the two ends of a line.

    Workers write at different times, so a page may have later jobs than the next one. But no job has ended after its
    page was written, which tells when no later job can be left to find.
    """
    oldest = directory.now - directory.settings.history_ttl * 1e6
    found: list[tuple[int, Success]] = []
    before = b"+inf"
    while before:
        before, written_at, *pages = directory.connection.run("admin/successes", text=text, before=before)
        for success in (each for page in pages for each in _successes_in(page, text) if each.ended_at >= oldest):
            heapq.heappush(found, (-success.ended_at, success))
        while found and (not before or found[0][1].ended_at >= int(written_at)):
            yield heapq.heappop(found)[1]


def _successes_in(page: bytes, text: str) -> Iterator[Success]:
    for line in page.decode(errors="replace").split("\n")[1:-1]:
        if text in f"\n{line}\n":
            # A damaged line counts as missing.
            with suppress(ValueError):
                yield Success.decode(line)
