"""Describes a job to the waiting room, and lets it enter without a check of its guards."""

from dramatiq.common import q_name

from ..core.errors import InvalidJobError, JobSetError, WaitingLimitError
from ..core.job import Job
from ..core.keys import readable_key
from ..core.message_options import DUPLICATE_OF, REPLAYED
from ..core.parcels import Membership
from ..core.pipeline import rules_of
from ..core.placement import NO_TENANT, Placement, placement_at
from ..core.values import LONGEST_SECONDS
from ..layers.in_order import InOrder
from ..store.format import Key, Mark
from ..store.ids import job_id
from ..store.operations import Store
from ..store.payload import pack
from ..store.requests import Arrival, Entry
from .actor_spec import ActorSpec
from .delivery import sent_at


def arrival_of(
    store: Store,
    actor: ActorSpec | None,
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
    code = actor.code if actor else Key.UNKNOWN_CODE
    return Arrival(id, route, sent_at(message), claim, marks, lifetime, code, rank, send_rules, later_keys)


def check_size(job: Job, encoded: bytes, max_message_bytes: int) -> None:
    if len(encoded) > max_message_bytes:
        raise WaitingLimitError(
            f"Job {job.name!r} must wait, but its message has {len(encoded):,} bytes and "
            f"max_message_bytes is {max_message_bytes:,}."
        )


def entry_of(
    store: Store,
    actor: ActorSpec | None,
    job: Job,
    encoded: bytes,
    seconds_until_too_old: float | None,
    max_message_bytes: int | None,
    retried: tuple[str, str] | None = None,
    marks: str = "",
    membership: Membership | None = None,
) -> Entry:
    """Describes a job for `enter` or `Store.enter_all`.

    If `max_message_bytes` is None, `max_waiting` does not apply either. If the job is the retry of a job in the waiting
    room, `retried` has that job's id and claim. So it has for a job that is placed anew after a deploy. Only a job
    set's member may lack its `actor`, and a worker then places it.
    """
    message, placement = job.message, None
    if max_message_bytes is not None:
        check_size(job, encoded, max_message_bytes)
    is_scheduled = bool(actor and actor.is_scheduled)
    try:
        placement, rules = _placement_and_rules(actor, job, is_member=membership is not None)
    except Exception:
        is_new = membership is None or (is_scheduled and membership.how in ("new", "child"))
        if retried is None and is_new:
            raise
        # A retry keeps its place. The job gets the same error again when it runs.
        rules = []
    id, claim = retried or (job_id(message.message_id), "")
    marks = marks.replace(Mark.SCHEDULED, "").replace(Mark.MEMBER, "")
    marks += (Mark.SCHEDULED if is_scheduled else "") + (Mark.MEMBER if membership else "")
    arrival = arrival_of(
        store, actor, job, id, claim, placement.rank if placement else "", marks, seconds_until_too_old
    )
    names = q_name(message.queue_name), message.actor_name
    return Entry(arrival, rules, pack(encoded, id), placement, names, max_message_bytes is not None, membership)


def enter(store: Store, entry: Entry, delay: float = 0, *, is_revision: bool = False) -> bool:
    """Puts a job into the waiting room. Returns False if it was already there."""
    with store.tracking_outages():
        verdict = store.enter(
            store.with_own_broker(entry.job), entry.rules, entry.payload, entry.placement, delay=delay,
            queue_and_actor=entry.queue_and_actor, has_limit=entry.has_limit, is_revision=is_revision,
            membership=entry.membership,
        )  # fmt: skip
    if verdict in ("crowded", "finished"):
        raise refusal_error(store, entry, verdict)
    return verdict == "entered"


def refusal_error(store: Store, entry: Entry, verdict: str) -> WaitingLimitError | JobSetError:
    if verdict == "finished" and entry.membership:
        which = f"Job set {entry.membership.name!r}" if entry.membership.name else "This job's set"
        return JobSetError(f"{which} has finished, so it takes no more members. A `with` block opens a new set.")
    tenant, actor = entry.placement.tenant if entry.placement else NO_TENANT, entry.queue_and_actor[1]
    whose = "it" if tenant == NO_TENANT else f"its tenant {readable_key(tenant)!r}"
    return WaitingLimitError(
        f"Job {actor!r} cannot wait, since {whose} has max_waiting ({store.max_waiting:,}) jobs already."
    )


def has_order(actor: ActorSpec | None, job: Job) -> bool:
    """Tells whether `InOrder` applies to the job, so that it can only run by way of the waiting room."""
    guards = actor.fixed.guards if actor else []
    return any(isinstance(guard.layer, InOrder) and guard.applies_to(job) for guard in guards)


def is_only_to_be_skipped(job: Job) -> bool:
    """Tells whether the job is a duplicate. A replayed one may block its `InOrder` key, until it is back there."""
    return DUPLICATE_OF in job.message.options and REPLAYED not in job.message.options


def _placement_and_rules(actor: ActorSpec | None, job: Job, *, is_member: bool) -> tuple[Placement, list[str]]:
    if actor is None:
        return placement_at(0), []
    placement = actor.placement_of(job)
    if is_member and is_only_to_be_skipped(job):
        placement.order_key = ""
        return placement, []
    if is_member and not actor.is_scheduled:
        return placement, rules_of(actor.guards_known_at_send, job)[2]
    try:
        steps = actor.pipeline_for(job).steps
    except Exception as error:
        raise InvalidJobError(f"The middleware list of {job.name!r} cannot be built: {error!r}") from error
    return placement, [rule for step in steps if isinstance(step, list) for rule in rules_of(step, job)[2]]
