"""Formats limits, backlogs and controls as tables and phrases."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from ..control import ActiveControl, Backlog, Holder, Limit, Tenant
from ..core.progress import JobSetProgress
from ..core.wording import counted, number, rough
from ..phrases import control_phrase, period_phrase, set_state
from ..records.limits import OVERDUE_SECONDS
from ..sentences.limits import state_label, time_left, waiting_count
from .terminal import plain, table

_BAR_WIDTH, _SET_BAR_WIDTH = 8, 12
_SET_COLOURS = {"finished": "dim", "abandoned": "red", "cancelled": "magenta", "cancelling": "magenta"}
_COLOURS = {
    "open": "green",
    "healthy": "green",
    "jobs paused": "magenta",
    "full": "yellow",
    "pending": "cyan",
    "filling": "cyan",
    "paused": "magenta",
    "probing": "yellow",
}


def _bar(filled: int, width: int, colour: str) -> Text:
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), "dim"))


def limit_name(kind: str, window: float | None) -> str:
    return f"{kind}/{period_phrase(kind, window)}" if window else kind.replace("_", " ")


def holder_phrase(holder: Holder) -> str:
    if holder.age is None:
        return holder.message_id
    return f"{holder.actor} for {rough(holder.age)} on {holder.worker} ({holder.message_id})"


def limits_table(limits: Sequence[Limit], *, is_cropped: bool = False) -> Table:
    def row(limit: Limit) -> tuple[str | Text, ...]:
        colour = _COLOURS.get(label := state_label(limit), "red")
        state = ", ".join(filter(None, [label, time_left(limit)]))
        bar, use = Text(), ""
        if limit.used is not None and limit.max is not None:
            filled = min(_BAR_WIDTH, round(_BAR_WIDTH * limit.used / limit.max)) if limit.max else _BAR_WIDTH
            bar = _bar(filled, _BAR_WIDTH, colour)
            use = f"{number(limit.used)}/{number(limit.max)}{'*' if limit.max != limit.configured_max else ''}"
        callers = counted(limit.waiting_callers, "caller") if limit.waiting_callers else ""
        waiting = " + ".join(filter(None, [waiting_count(limit) if limit.waiting else "", callers]))
        name = limit_name(limit.kind, limit.window)
        return plain(limit.key, "bold"), name, bar, use, Text(state, colour), waiting

    return table("KEY|LIMIT||>USE|STATE|>WAITING", map(row, limits), is_cropped=is_cropped)


def holders_table(held: Sequence[tuple[Limit, Holder]], *, is_cropped: bool = False) -> Table:
    rows = (
        (plain(limit.key, "bold"), holder.actor or "", rough(holder.age or 0), holder.worker or "", holder.message_id)
        for limit, holder in held
    )
    return table("LOCK OR SLOT|HELD BY|>FOR|WORKER|MESSAGE", rows, is_cropped=is_cropped)


def running_holders(limits: Sequence[Limit]) -> list[tuple[Limit, Holder]]:
    """Lists the running holders of these limits, starting with the one that has held its key longest."""
    held = [(limit, holder) for limit in limits for holder in limit.holders if holder.age is not None]
    return sorted(held, key=lambda pair: -(pair[1].age or 0))


def tenant_phrase(name: str | None) -> str:
    return "(no FairShare)" if name is None else name


def waiting_tenants(limits: Sequence[Limit]) -> list[tuple[Limit, Tenant]]:
    return [(limit, tenant) for limit in limits for tenant in limit.tenants]


def tenants_table(waiting: Sequence[tuple[Limit, Tenant]], *, is_cropped: bool = False) -> Table:
    def row(limit: Limit, tenant: Tenant) -> tuple[str | Text, ...]:
        share = f"{'<' if limit.has_more_tenants else ''}{tenant.share:.0%}"
        names = plain(limit.key, "bold"), limit_name(limit.kind, limit.window), plain(tenant_phrase(tenant.name))
        return *names, str(tenant.priority), number(tenant.weight), share, f"{tenant.waiting:,}"

    heading = "KEY|LIMIT|TENANT|>PRIORITY|>WEIGHT|>SHARE|>WAITING"
    return table(heading, (row(*pair) for pair in waiting), is_cropped=is_cropped)


def backlogs_table(backlogs: Sequence[Backlog], *, is_cropped: bool = False) -> Table:
    def note(backlog: Backlog) -> Text:
        if backlog.unserved:
            return Text("no worker serves it", "red")
        if backlog.overdue >= OVERDUE_SECONDS:
            return Text(f"no free worker for {rough(backlog.overdue)}", "red")
        return Text("paused" if backlog.paused else "", _COLOURS["paused"])

    rows = (
        (
            plain(each.actor, "bold"),
            each.queue,
            f"{each.waiting:,}",
            f"{each.runnable:,}",
            rough(each.oldest),
            note(each),
        )
        for each in backlogs
    )
    return table("ACTOR|QUEUE|>WAITING|>RUNNABLE|>OLDEST|", rows, is_cropped=is_cropped)


def sets_table(sets: Sequence[JobSetProgress], *, is_cropped: bool = False) -> Table:
    def row(progress: JobSetProgress) -> tuple[str | Text, ...]:
        ended, state = progress.total - progress.pending, set_state(progress)
        colour = _SET_COLOURS.get(state, "green")
        if progress.total:
            filled = _SET_BAR_WIDTH * ended // progress.total
        else:
            filled = _SET_BAR_WIDTH if progress.is_finished else 0
        counts = (f"{count:,}" if count else "" for count in (progress.failed, progress.skipped, progress.cancelled))
        left = rough(progress.seconds_left) if progress.seconds_left else ""
        bar, done = _bar(filled, _SET_BAR_WIDTH, colour), f"{ended:,}/{progress.total:,}"
        return plain(progress.name, "bold"), bar, done, Text(state, colour), *counts, left

    return table("JOB SET||>ENDED|STATE|>FAILED|>SKIPPED|>CANCELLED|>LEFT", map(row, sets), is_cropped=is_cropped)


def controls_table(controls: Sequence[ActiveControl], *, is_cropped: bool = False) -> Table:
    def row(control: ActiveControl) -> tuple[str | Text, ...]:
        end = "on resume" if control.kind == "pause" else "when cleared"
        ends = f"in {rough(control.ends_in)}" if control.ends_in else end
        return plain(control_phrase(control), "magenta"), control.by, ends, control.id, control.reason

    heading = "CONTROL|SET BY|ENDS|ID|" + ("REASON" if any(control.reason for control in controls) else "")
    return table(heading, map(row, controls), is_cropped=is_cropped)
