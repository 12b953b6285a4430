"""Words for what needs attention."""

from collections import Counter
from collections.abc import Iterator

from ..control import Finding, Health
from ..core.wording import counted, rough
from ..records.findings import FindingKind
from .sentence import Sentence

_MOST_OF_A_KIND = 3
_TEMPLATES: dict[FindingKind, str] = {
    "broker not asked": "The broker could not be asked, so its jobs are not counted. {problem}",
    "no worker": "No worker is reporting. Start one with {command}.",
    "unserved queue": "No worker serves queue {queue}, which has {jobs} on the broker.",
    "unserved actor": "No worker serves {waiting} of {actor}. Start one, or see {command}.",
    "held key": "A dead letter holds up {jobs} on key {key}. Its id is {job}.",
    "tripped key": "A circuit breaker has tripped on key {key}, with {jobs} waiting.",
    "silent workers": "{workers} stopped reporting.",
    "saturated queue": "Every thread for queue {queue} is busy, with {jobs} waiting on the broker.",
    "queue backlog": "Queue {queue} has {jobs} on the broker, which is more than its threads can take at once.",
    "overdue actor": "No thread has been free for {time} for the jobs of {actor}.",
    "stuck jobs": "{jobs} timed out and cannot be interrupted.",
    "paused actor": "A pause of actor {actor} holds {jobs}.",
    "paused tenant": "A pause of tenant {tenant} holds {jobs}.",
    "paused key": "A pause of key {key} holds {jobs}.",
    "stopped key": "The max of key {key} is so low that it stops {jobs}.",
    "dead letters": "{jobs} failed for good.",
}
_COMMANDS = {"no worker": "dramatiq", "unserved actor": "dqm waiting move"}


def finding_sentences(health: Health) -> Iterator[tuple[Finding, Sentence]]:
    """Yields the first few findings of each kind. The last of those says how many more there are."""
    totals, seen = Counter(finding.kind for finding in health.findings), Counter[str]()
    for finding in health.findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= _MOST_OF_A_KIND:
            is_last = seen[finding.kind] == _MOST_OF_A_KIND
            yield finding, _sentence(finding, totals[finding.kind] - _MOST_OF_A_KIND if is_last else 0)


def _sentence(finding: Finding, left_out: int) -> Sentence:
    template = _TEMPLATES[finding.kind]
    template += " The error was {error}." if finding.cause else ""
    template += " The same is true of {left_out} more." if left_out else ""
    return Sentence(
        template,
        "bad" if finding.is_serious else "warn",
        **dict.fromkeys(("queue", "actor", "key", "tenant"), finding.subject),
        jobs=counted(finding.count, "job"),
        waiting=counted(finding.count, "waiting job"),
        workers=counted(finding.count, "worker"),
        time=rough(finding.seconds or 0),
        command=_COMMANDS.get(finding.kind),
        problem=finding.problem,
        error=finding.cause,
        job=finding.held_by,
        left_out=f"{left_out:,}",
    )


def all_clear(health: Health) -> str:
    """Says what was looked at, for a system without findings."""
    if health.ready is None:
        on_broker = "It is not known how many are on the broker."
    else:
        on_broker = f"The broker has {counted(health.ready, 'ready job')}."
    in_room = f"The waiting room has {counted(health.waiting, 'job')}."
    sample = "" if health.has_all_keys else " Only a sample of the keys was checked."
    return f"{counted(health.workers, 'worker')} reporting. {in_room} {on_broker}{sample}"
