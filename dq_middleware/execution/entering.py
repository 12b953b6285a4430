"""Describes a job to the waiting room, and lets it enter without a check of its guards."""

from dramatiq.common import q_name

from ..core.errors import InvalidJobError, WaitingLimitError
from ..core.job import Job
from ..core.keys import readable_key
from ..core.pipeline import rules_of
from ..core.placement import NO_TENANT, Placement
from ..core.values import LONGEST_SECONDS
from ..layers.in_order import InOrder
from ..store.format import Mark
from ..store.ids import job_id
from ..store.operations import Store
from ..store.payload import pack
from ..store.requests import Arrival, Entry
from .actor_spec import ActorSpec
from .delivery import sent_at


def arrival_of(
    store: Store,
    actor: ActorSpec,
    job: Job,
    id: str,
    claim: str,
    rank: str,
    marks: str = "",
    seconds_until_too_old: float | None = None,
    send_rules: str = "",
    later_keys: str = "",
) -> Arrival:
    """Describes a job to Redis, whether it was sent, delivered, retried or snoozed."""
    message, lifetime = job.message, None
    if seconds_until_too_old is not None:
        # A waiting job is woken then, to have its `max_age` checked. If it is too old but `AgeLimit` has let it pass,
        # it is checked again, less and less often.
        lifetime = min(abs(seconds_until_too_old) + 0.001, LONGEST_SECONDS)
    route = store.route(q_name(message.queue_name), message.actor_name)
    return Arrival(id, route, sent_at(message), claim, marks, lifetime, actor.code, rank, send_rules, later_keys)


def check_size(job: Job, encoded: bytes, max_message_bytes: int) -> None:
    if len(encoded) > max_message_bytes:
        raise WaitingLimitError(
            f"Job {job.name!r} must wait, but its message has {len(encoded):,} bytes and "
            f"max_message_bytes is {max_message_bytes:,}."
        )


def entry_of(
    store: Store,
    actor: ActorSpec,
    job: Job,
    encoded: bytes,
    seconds_until_too_old: float | None,
    max_message_bytes: int | None,
    retried: tuple[str, str] | None = None,
    marks: str = "",
) -> Entry:
    """Describes a job for `enter` or `Store.enter_all`.

    If `max_message_bytes` is None, `max_waiting` does not apply either. If the job is the retry of a job in the waiting
    room, `retried` has that job's id and claim. So it has for a job that is placed anew after a deploy.
    """
    message, placement = job.message, None
    if max_message_bytes is not None:
        check_size(job, encoded, max_message_bytes)
    try:
        placement, rules = _placement_and_rules(actor, job)
    except Exception:
        if retried is None:
            raise
        # The retry keeps its place, and gets the same error again when it runs.
        rules = []
    id, claim = retried or (job_id(message.message_id), "")
    marks = marks.replace(Mark.SCHEDULED, "") + (Mark.SCHEDULED if actor.is_scheduled else "")
    arrival = arrival_of(
        store, actor, job, id, claim, placement.rank if placement else "", marks, seconds_until_too_old
    )
    names = q_name(message.queue_name), message.actor_name
    return Entry(arrival, rules, pack(encoded, id), placement, names, has_limit=max_message_bytes is not None)


def enter(store: Store, entry: Entry, delay: float = 0, *, is_revision: bool = False) -> bool:
    """Puts a job into the waiting room. Returns False if it was already there."""
    with store.tracking_outages():
        verdict = store.enter(
            store.with_own_broker(entry.job), entry.rules, entry.payload, entry.placement, delay=delay,
            queue_and_actor=entry.queue_and_actor, has_limit=entry.has_limit, is_revision=is_revision,
        )  # fmt: skip
    if verdict == "crowded":
        raise crowding_error(store, entry)
    return verdict == "entered"


def crowding_error(store: Store, entry: Entry) -> WaitingLimitError:
    tenant, actor = entry.placement.tenant if entry.placement else NO_TENANT, entry.queue_and_actor[1]
    whose = "it" if tenant == NO_TENANT else f"its tenant {readable_key(tenant)!r}"
    return WaitingLimitError(
        f"Job {actor!r} cannot wait, since {whose} has max_waiting ({store.max_waiting:,}) jobs already."
    )


def has_order(actor: ActorSpec, job: Job) -> bool:
    """Tells whether `InOrder` applies to the job, so that it can only run by way of the waiting room."""
    return any(isinstance(guard.layer, InOrder) and guard.applies_to(job) for guard in actor.fixed.guards)


def _placement_and_rules(actor: ActorSpec, job: Job) -> tuple[Placement, list[str]]:
    placement = actor.placement_of(job)
    try:
        steps = actor.pipeline_for(job).steps
    except Exception as error:
        raise InvalidJobError(f"The middleware list of {job.name!r} cannot be built: {error!r}") from error
    return placement, [rule for step in steps if isinstance(step, list) for rule in rules_of(step, job)[2]]
