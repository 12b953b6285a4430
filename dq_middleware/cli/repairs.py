"""`dqm unlock` and `dqm reset`: they let jobs past a limit, so they ask first."""

import typer

from ..core.keys import readable_key
from ..core.kinds import DEBOUNCE, LOCK, SLOTS
from ..store.admin.controls import clear
from ..store.admin.directory import HOLD
from ..store.admin.views import Limit
from .options import Json, KeyArgument, Yes, place_of
from .tables import holder_phrase, limit_name, number
from .terminal import CommandError, confirm, counted, print_json, say, warn

_HOLDERS_SHOWN = 10


def unlock(context: typer.Context, key: KeyArgument, yes: Yes = False, as_json: Json = False) -> None:
    """Take a lock, or all its slots, from the jobs that hold a key. They are not stopped."""
    directory = place_of(context).open()
    leases = directory.leases_on(key)
    if not leases:
        raise CommandError(f"No job holds a lock or slot on key {readable_key(key)!r}.")
    if not yes:
        for lease in leases[:_HOLDERS_SHOWN]:
            warn(f"Held by {holder_phrase(lease.holder)}.")
    question = f"Take key {readable_key(key)!r} from {counted(len(leases), 'job')}?"
    confirm(f"{question} The next will start while they may still be running.", yes=yes)

    # Only from the holders that were shown: the key may have passed on while the operator read.
    taken = clear(directory.connection, (lease.member for lease in leases))
    holders = [lease.holder for lease, was_held in zip(leases, taken, strict=True) if was_held]
    if not holders:
        raise CommandError("The holders let go of the key in the meantime. Nothing was changed.")
    if as_json:
        return print_json({"unlocked": holders})
    for holder in holders:
        say(f"Taken from {holder_phrase(holder)}.")


def reset(context: typer.Context, key: KeyArgument, yes: Yes = False, as_json: Json = False) -> None:
    """Forget what a key has counted.

    That is its starts and failures, its working limit, a RetryAfter hold and a Deduplicate owner.
    """
    directory = place_of(context).open()
    counters = (each for each in directory.resources_of(key) if each[0] not in (LOCK, SLOTS, DEBOUNCE))
    described = directory.describe(counters, []).items()
    limits = {each: limit for each, limit in described if limit.used or limit.working_max or each[0] == HOLD}
    if not limits:
        raise CommandError(f"Key {readable_key(key)!r} has nothing to reset. For a lock, use `dqm unlock`.")
    summary = f"key {readable_key(key)!r}: {', '.join(map(_phrase, limits.values()))}"
    confirm(f"Reset {summary}? Jobs may then go past the limit.", yes=yes)
    clear(directory.connection, limits)
    if as_json:
        return print_json({"reset": list(limits.values())})
    say(f"Reset {summary}.")


def _phrase(limit: Limit) -> str:
    use = f" at {number(limit.used)} of {number(limit.max or 0)}" if limit.used else ""
    adapted = f" with a working limit of {number(limit.working_max)}" if limit.working_max else ""
    return limit_name(limit.kind, limit.window) + use + adapted
