"""The search page, which finds a job by a prefix of its message id, and finds keys, tenants, actors and sets."""

import re
from collections.abc import Iterable, Sequence

from starlette.responses import Response

from ...control import Control
from ...control.message_ids import is_uuid
from ...core.errors import ConfigurationError, NotFoundError
from ..redaction import Masked
from ..rendering import url
from ..visit import ROWS_PER_PAGE, Visit
from .lists import ask_tenants

_START_OF_ID = re.compile(r"[0-9a-f-]{6,}", re.IGNORECASE)
# The search reads every id.
_IDS_FRESH_SECONDS = 10


def search(visit: Visit) -> Response:
    typed = visit.query.get("q", "")
    if not (text := typed.strip()):
        return visit.redirect(url(""))
    control = visit.control
    # Spaces around the text are usually an accident of copying, but a tenant's name may have them.
    if typed != text and visit.ask(control.waiting_of_tenant, typed).required():
        return visit.redirect(url("tenant", name=typed))
    own_limits, own_jobs = visit.ask(control.limits, text), visit.ask(control.waiting_of_tenant, text)
    asked_status, asked_actors = visit.ask(visit.shared.status), visit.ask(control.actors)
    own_set = visit.ask_as(("has set", text), lambda: _has_set(control, text))
    status, known = asked_status.required(), asked_actors.required()

    limits = [limit for limit in status.limits if limit.kind != "tenant"]
    tenants = [each.name for limit in limits for each in limit.tenants] + [each.tenant for each in status.controls]
    keys = [limit.key for limit in limits] + [each.key for each in status.controls]
    keys += (each.text for actor in known for each in actor.keys if "{" not in each.text)
    found = {
        "actor": _matching(text, [actor.name for actor in known] + [backlog.actor for backlog in status.actors]),
        "key": _matching(text, [*keys, *(text for _ in own_limits.required()), text if text.endswith("*") else None]),
        "tenant": _matching(text, [*tenants, text if own_jobs.required() else None]),
        "set": _matching(text, [*(each.name for each in status.job_sets), text if own_set.required() else None]),
    }
    exact = [kind for kind, names in found.items() if text in names]
    # Custom message ids can be any text, but reading all ids is not worth it when the text matches a name.
    ids = _ids_for(visit, text) if _START_OF_ID.fullmatch(text) or not any(found.values()) else []
    if not (exact or ids) and ids is not None and any(actor.may_use(text) for actor in known):
        found["key"].insert(0, text)

    # A layer without a key uses its actor's name. Prefer the actor's page then, since it links to the key.
    if ids == [] and exact in (["actor"], ["actor", "key"], ["key"], ["tenant"], ["set"]):
        return visit.redirect(url(exact[0], name=text))
    if ids and len(ids) == 1 and not any(found.values()):
        return visit.redirect(url("job", id=ids[0]))
    if ids == [] and is_uuid(text.lower()) and not any(found.values()):
        return visit.redirect(url("job", id=text.lower()))
    more_tenants = ask_tenants(visit, text).if_ready()
    found["tenant"] = _shortest([*found["tenant"], *(more_tenants or ())])
    return visit.render(
        "search.html", text=text, found=found, ids=ids, most=ROWS_PER_PAGE, is_complete=status.complete,
        is_searching_tenants=more_tenants is None,
    )  # fmt: skip


def _has_set(control: Control, name: str) -> bool:
    try:
        control.job_set(name, limit=0)
    except (ConfigurationError, NotFoundError):
        return False
    return True


def _matching(text: str, names: Sequence[str | None]) -> list[str]:
    part = text.casefold()
    return _shortest(name for name in names if name and part in name.casefold())


def _shortest(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if not isinstance(name, Masked)}, key=lambda name: (len(name), name))[
        : ROWS_PER_PAGE + 1
    ]


def _ids_for(visit: Visit, text: str) -> list[str] | None:
    """Returns the message ids that begin with the text, or None while the search is still running."""
    control = visit.control
    if is_uuid(text.lower()):
        explained = visit.ask(control.why, text.lower()).required()
        return [explained.message_id] if explained.job else []
    ids = visit.ask_as(("ids", text), lambda: control.message_ids(text, limit=ROWS_PER_PAGE + 1), _IDS_FRESH_SECONDS)
    return ids.if_ready()
