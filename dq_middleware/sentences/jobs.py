"""Words for where one job is, and for what becomes of it."""

from collections.abc import Iterator

from ..control import CancelledJob, EndedJob, Explanation, WaitingJob
from ..core.wording import counted, rough, run_time
from ..phrases import cause_phrase, progress_sentence, working_limit_sentence
from ..records.limits import OVERDUE_SECONDS
from .limits import KIND_NAMES, breaker_sentence
from .sentence import Sentence

_HOLDERS_SHOWN = 5
_LEADS = {
    "worker": "It waits for a worker.",
    "delay": "It was sent with a delay, or is a retry, and is not due yet.",
    "batch": "It waits for other jobs to fill its batch, on key {key}.",
    "limit": "It waits for the {kind} on key {key}.",
    "thread": "It waits for a free thread.",
    "predecessor": "It follows job {job}, in order on key {key}.",
    "dead letter": "It follows job {job}, in order on key {key}.",
}
_CANCELS = {
    "cancelled": "The job is cancelled.",
    "interrupting": "The job is running, and is being interrupted. It keeps its locks until it has ended.",
    "requested": "It is not known where the job is. Workers will drop it if it arrives within 7 days.",
}


def job_sentences(found: Explanation) -> list[Sentence]:
    """The first sentence is the answer, and the others add what affects the job."""
    if (job := found.job) is None:
        return list(_unknown(found))
    if found.state == "running":
        return list(_running(found))
    if found.state == "waiting" and job.waits_for:
        return list(_waiting(found, job))
    return list(_ending(found, job))


def cancel_sentence(job: CancelledJob) -> str:
    if job.ended is None:
        return _CANCELS[job.state]
    ending = str(end_sentence(job.ended)).rstrip(".")
    return f"It was too late to cancel the job. {ending}. Workers drop its message if that is sent again within 7 days."


def end_sentence(ended: EndedJob) -> Sentence:
    ago = rough(ended.age)
    if ended.state == "completed":
        return Sentence("It succeeded {ago} ago, after running for {time}.", ago=ago, time=run_time(ended.ran_for or 0))
    if ended.state == "failed":
        return Sentence("It failed for good {ago} ago: {error}", ago=ago, error=ended.error or "")
    if ended.duplicate_of:
        return Sentence("It was skipped {ago} ago as a duplicate of job {job}.", ago=ago, job=ended.duplicate_of)
    if ended.state == "skipped" and ended.key:
        newer = ", for the newer job {job}." if ended.replaced_by else "."
        template = "It was skipped {ago} ago by {layer} on key {key}" + newer
        return Sentence(template, ago=ago, layer=ended.layer, key=ended.key, job=ended.replaced_by)
    return Sentence("{text}.", text=f"It was {ended.state} {ago} ago {cause_phrase(ended)}".rstrip(". "))


def place_phrase(found: Explanation) -> str | None:
    first, last = found.earliest_place, found.latest_place
    if first is None or first == last:
        return None if first is None else f"{first:,}"
    if last is None:
        return f"{first:,} or later" if first > 1 else None
    return f"{first:,} to {last:,}"


def start_phrase(found: Explanation) -> str | None:
    """Says when the job starts, as precisely as is known."""
    first, last = found.earliest_start, found.latest_start
    if found.starts_in is not None:
        return "now" if found.starts_in < 0.05 else f"in about {rough(found.starts_in)}"
    if first is not None and last is not None:
        return f"in {rough(first)} to {rough(last)}"
    return f"in {rough(first)} at the earliest" if first and first >= 1 else None


def _unknown(found: Explanation) -> Iterator[Sentence]:
    yield Sentence("It is not known where this job is.")
    yield Sentence(
        "It may be on the broker (queued, delayed or due for a retry), have started a moment ago, or have ended so "
        "long ago that its record is gone."
    )
    if found.cancel_requested:
        yield Sentence("A cancel was requested, so workers will drop it if it arrives.")


def _ending(found: Explanation, job: WaitingJob) -> Iterator[Sentence]:
    if job.state == "ending":
        yield Sentence("It has been replaced by a newer job, or has waited too long.")
        yield Sentence("The next worker to serve it will end this attempt.")
    elif job.waited is not None:
        yield Sentence("It is cancelled, and the next worker to serve it will skip it.")
    if found.ended:
        yield end_sentence(found.ended)
    if found.ended and found.state == "failed" and found.layer:
        yield Sentence(
            "The layer was {layer}" + (", on key {key}." if found.key else "."), layer=found.layer, key=found.key
        )
    if found.unserved:
        yield _no_worker(job)


def _running(found: Explanation) -> Iterator[Sentence]:
    yield Sentence(
        "It is running. {progress}" if found.progress else "It is running.",
        progress=found.progress and progress_sentence(found.progress),
    )
    if found.cancel_requested:
        yield Sentence("A cancel was requested, but it has not ended yet.")
    if found.running:
        yield Sentence(
            "It began {ago} ago, on {worker}.", ago=rough(found.running.running_for), worker=found.running.worker
        )
    for limit in found.limits:
        for holder in limit.holders:
            if holder.message_id == found.message_id and holder.age is not None:
                yield Sentence("It has held key {key} for {time}.", key=limit.key, time=rough(holder.age))


def _waiting(found: Explanation, job: WaitingJob) -> Iterator[Sentence]:
    pauses = pauses_of(found, job)
    if pauses:
        yield from _paused(pauses)
    elif job.waits_for == "snooze":
        yield Sentence(
            "It has asked to run again later" + (": {reason}" if job.snooze_reason else "."), reason=job.snooze_reason
        )
    else:
        kind = KIND_NAMES.get(job.kind or "", job.kind)
        yield Sentence(_LEADS[job.waits_for or "thread"], key=job.key, kind=kind, job=found.predecessor)
    if found.cancel_requested:
        yield Sentence("A cancel was requested, so a worker will drop it.")
    if found.unserved:
        yield _no_worker(job)
    elif found.overdue >= OVERDUE_SECONDS:
        yield Sentence(
            "It or a job ahead has been due for {time}, and no thread has been free.", "bad", time=rough(found.overdue)
        )
    elif found.are_threads_busy:
        yield Sentence("Every thread that could run it is busy, and nobody knows for how long.", "warn")
    yield from _turn(found, job)
    yield from _limits(found)
    if found.gives_up_in is not None:
        yield Sentence("Its max_wait runs out in {time}.", time=rough(found.gives_up_in))


def pauses_of(found: Explanation, job: WaitingJob) -> list[tuple[str, str]]:
    """Returns `actor`, `tenant` or `key`, and the name, for each pause that holds the job."""
    paused = [("actor", job.actor)] if found.actor_paused else []
    paused += [("tenant", job.tenant or "")] if found.tenant_paused else []
    if found.paused_key:
        keys = [found.paused_key, *(limit.key for limit in found.limits if limit.state == "paused")]
        paused += [("key", key) for key in dict.fromkeys(keys)]
    return paused


def _paused(pauses: list[tuple[str, str]]) -> Iterator[Sentence]:
    for place, (kind, name) in enumerate(pauses):
        subject = f"{kind} {{{kind}}}"
        yield Sentence(
            f"Its {subject} is paused too." if place else f"It waits because its {subject} is paused.", **{kind: name}
        )


def _no_worker(job: WaitingJob) -> Sentence:
    template = "No worker has this actor and queue {queue}. Start one, or see {command}."
    return Sentence(template, "bad", queue=job.queue, command="dqm waiting move")


def _turn(found: Explanation, job: WaitingJob) -> Iterator[Sentence]:
    if job.waits_for in ("limit", "thread") and (job.priority or found.more_urgent):
        template = "Its priority is {priority}, and {urgent} with a lower level must go first."
        yield Sentence(template, priority=job.priority, urgent=counted(found.more_urgent, "job"))
    line = next((limit for limit in found.limits if (limit.kind, limit.key) == (job.kind, job.key)), None)
    sharing = [tenant for tenant in line.tenants if tenant.share] if line else []
    own = next((each for each in sharing if (each.name, each.priority) == (job.tenant, job.priority)), None)
    if line and own and own.name is not None and len(sharing) > 1:
        under, at_least = ("under ", "at least ") if line.has_more_tenants else ("", "")
        template = "Its tenant {tenant} gets {share} of the limit, beside {others}."
        others = at_least + counted(len(sharing) - 1, "other tenant")
        yield Sentence(template, tenant=own.name, share=f"{under}{own.share:.0%}", others=others)


def _limits(found: Explanation) -> Iterator[Sentence]:
    for limit in found.limits:
        if limit.is_held:
            yield Sentence(
                "Dead letter {job} holds up key {key}.", "bad", job=limit.holders[0].message_id, key=limit.key
            )
        elif limit.state == "held":
            yield Sentence("A job has raised RetryAfter, which holds key {key}.", "warn", key=limit.key)
        elif limit.state in ("tripped", "probing"):
            yield breaker_sentence(limit)
        elif limit.is_stopped:
            yield Sentence("The max of key {key} is too low for the job to start.", "warn", key=limit.key)
        for holder in limit.holders[:_HOLDERS_SHOWN] if limit.state == "full" else ():
            if holder.age is not None:
                template = "Key {key} is held by {name} for {time} on {worker} ({job})."
                held = {"name": holder.actor, "time": rough(holder.age), "worker": holder.worker}
                yield Sentence(template, key=limit.key, job=holder.message_id, **held)
        if limit.working_max:
            yield Sentence("{text}", text=working_limit_sentence(limit))
        if limit.waiting_callers:
            template = "Callers of acquire() go first on key {key}, and {count} wait there."
            yield Sentence(template, key=limit.key, count=f"{limit.waiting_callers:,}")
