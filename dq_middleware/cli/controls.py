"""`dqm limit`, `pause` and `resume`: changes that need no deploy."""

import getpass
import socket
from functools import cache, partial
from typing import Annotated

import typer

from ..core.fingerprints import first_release_fingerprint
from ..core.keys import readable_key
from ..core.kinds import RATE, SLOTS
from ..core.values import LARGEST_COUNT
from ..store.admin import controls
from ..store.admin.directory import Directory, window_of
from . import durations
from .options import ActorOption, Json, KeyArgument, KeyOption, known_actor, place_of
from .tables import control_phrase
from .terminal import CommandError, Exit, print_json, say, warn

_LIMIT_SECONDS = 3600


def _span(name: str, help: str) -> object:
    return typer.Option(name, parser=durations.parse, metavar="TIME", help=help)


def limit(
    context: typer.Context,
    key: KeyArgument,
    most: Annotated[
        int | None, typer.Option("--max", min=0, max=LARGEST_COUNT, metavar="N", help="The new max.")
    ] = None,
    seconds: Annotated[float | None, _span("--for", "How long it lasts, such as 15m. Default: 1h.")] = None,
    window: Annotated[float | None, _span("--window", "Only the rate limit with this window.")] = None,
    slots: Annotated[bool, typer.Option("--slots", help="Only the ConcurrencyLimit.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Go back to the max in the code.")] = False,
    as_json: Json = False,
) -> None:
    """Change the max of a rate limit or a ConcurrencyLimit for a time."""
    if clear == (most is not None) or (clear and seconds):
        raise CommandError("Give --max N (and maybe --for), or --clear.", Exit.USAGE)
    if window and slots:
        raise CommandError("Give --window or --slots, not both.", Exit.USAGE)
    directory = place_of(context).open()
    field, is_chosen = controls.key_limit(key, window, slots=slots), bool(window or slots)
    already = [each for each in controls.controls_in_force(directory) if each.split(" ")[0] == controls.key_limit(key)]
    if clear:
        absent = f"No such limit is set on key {readable_key(key)!r}."
        return _lift(directory, [field] if is_chosen else already, absent, as_json)

    # It may take a search, so it comes after the change where it can.
    in_use = cache(partial(_limits_in_use, directory, key))
    if not is_chosen and (known := {*in_use(), *already} - {field}):
        if len(known) > 1:
            raise CommandError(f"Key {readable_key(key)!r} has several limits. Choose {_choices(known)}.", Exit.USAGE)
        (field,) = known
    _set(directory, field, seconds or _LIMIT_SECONDS, most, as_json)
    if field not in in_use():
        others = f" It has {_choices(in_use())}." if in_use() else " Check its spelling against `dqm status`."
        warn(f"No such limit is in use on key {readable_key(key)!r} at the moment.{others}")


def pause(
    context: typer.Context,
    actor: ActorOption = None,
    key: KeyOption = None,
    seconds: Annotated[float | None, _span("--for", "How long it lasts. Default: until `dqm resume`.")] = None,
    as_json: Json = False,
) -> None:
    """Make the jobs of a guarded actor, or of a key, wait. Running jobs go on."""
    field = _pause_field(actor, key)
    directory = place_of(context).open()
    is_unguarded = actor is not None and known_actor(directory, actor) == first_release_fingerprint([])
    _set(directory, field, seconds, None, as_json)
    if is_unguarded:
        warn(f"Actor {actor!r} lists no guard, and a pause holds a job only at a guard.")
    if key is not None and not any(directory.resources_of(key)):
        warn(f"Key {readable_key(key)!r} is not in use at the moment. Check its spelling against `dqm status`.")


def resume(context: typer.Context, actor: ActorOption = None, key: KeyOption = None, as_json: Json = False) -> None:
    """End a pause, or a dead letter's hold on an InOrder key."""
    field = _pause_field(actor, key)
    subject = f"Key {readable_key(key)!r}" if key else f"Actor {actor!r}"
    directory = place_of(context).open()
    if key is not None and controls.clear(directory.connection, [f"order:{key}"]) == [True]:
        if not as_json:
            say(f"{subject} goes on past its dead letter.")
        if field not in controls.controls_in_force(directory):
            return print_json({"lifted": [], "released": readable_key(key)}) if as_json else None
    return _lift(directory, [field], f"{subject} is not paused.", as_json)


def _pause_field(actor: str | None, key: str | None) -> str:
    if key is None and actor is not None:
        return controls.actor_pause(actor)
    if actor is None and key is not None:
        return controls.key_pause(key)
    raise CommandError("Give either --actor NAME or --key KEY.", Exit.USAGE)


def _limits_in_use(directory: Directory, key: str) -> set[str]:
    """The fields that would control them."""
    resources = directory.resources_at_hand(key)
    if not any(resource[0] == RATE for resource in resources):
        resources = list(directory.resources_of(key))
    limits = (resource for resource in resources if resource[0] in (RATE, SLOTS))
    return {controls.key_limit(key, window_of(resource), slots=resource[0] == SLOTS) for resource in limits}


def _choices(fields: set[str]) -> str:
    parts = (field.partition(" ")[2] for field in fields)
    return " or ".join(sorted(f"--window {durations.exact(int(p) / 1e6)}" if p.isdigit() else "--slots" for p in parts))


def _set(directory: Directory, field: str, seconds: float | None, most: int | None, as_json: bool) -> None:
    control = controls.set_control(directory, field, seconds, _operator(), most)
    if as_json:
        return print_json(control)
    say(f"Now {control_phrase(control)}, {f'for {durations.rough(seconds)}' if seconds else 'until it is resumed'}.")


def _lift(directory: Directory, fields: list[str], absent: str, as_json: bool) -> None:
    before = controls.controls_in_force(directory)
    lifted = [before[each] for each in fields if each in before and controls.lift_control(directory.connection, each)]
    if not lifted:
        raise CommandError(absent)
    if as_json:
        return print_json({"lifted": lifted})
    for control in lifted:
        say(f"Lifted: {control_phrase(control)}.")


def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
