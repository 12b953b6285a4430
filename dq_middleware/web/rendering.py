"""Templates, URLs and static files. Users' text is always escaped in a page, and always encoded in a URL."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import Namespace
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from .. import phrases
from ..control import Limit, Maximum
from ..core import wording
from ..records.limits import OVERDUE_SECONDS
from ..sentences import health, jobs, limits
from .readings import REFRESH_SECONDS
from .redaction import Masked, named_arguments

_HERE = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@dataclass(frozen=True)
class StaticFile:
    content: bytes
    media_type: str

    def response(self) -> Response:
        # It can be cached for a year, since its URL changes when its content does.
        return Response(
            self.content, headers={"Cache-Control": "private, max-age=31536000"}, media_type=self.media_type
        )


STATIC_FILES = {
    f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:10]}{path.suffix}": StaticFile(
        path.read_bytes(), _TYPES[path.suffix]
    )
    for path in (_HERE / "static").iterdir()
    if path.suffix in _TYPES
}


def url(page: str, /, **parameters: object) -> str:
    """Returns the relative URL of a page. Users' text goes in the query, where no proxy rewrites `..` or `//`."""
    given = {name: str(value) for name, value in parameters.items() if value not in (None, "", False)}
    query = urlencode(given, safe=":*", quote_via=quote, errors="surrogatepass")
    return f"./{page}?{query}" if query else f"./{page}"


def is_own_url(address: str) -> bool:
    return bool(re.fullmatch(r"\./[a-z-]*(\?[\w%=&.~:*-]*)?", address, re.ASCII))


def rendered(template: str, status_code: int, /, **context: object) -> Response:
    text = _templates.get_template(template).render(context)
    return HTMLResponse(text.encode(errors="backslashreplace"), status_code)


def span(seconds: float) -> str:
    return re.sub(r"(?<=[a-z])(?=\d)", " ", wording.rough(seconds))


def limit_name(limit: Limit) -> str:
    name = limits.KIND_NAMES.get(limit.kind, limit.kind)
    period = f" per {phrases.period_phrase(limit.kind, limit.window)}" if limit.window else ""
    return name[0].upper() + name[1:] + period


def _unit(maximum: Maximum) -> str:
    return f"per {phrases.period_phrase(maximum.kind, maximum.window)}" if maximum.window else "at once"


def _as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _call(arguments: list[tuple[str, Any]]) -> str:
    text = ", ".join(f"{name}={_as_json(value)}" if name else _as_json(value) for name, value in arguments)
    return text if len(text) <= 100 else f"{text[:100]}…"


def _as_shown(value: object) -> object:
    return phrases.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=_as_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    url=url,
    static={re.sub(r"-\w+\.", ".", name): f"./{name}" for name in STATIC_FILES},
    named_arguments=named_arguments,
    counted=wording.counted,
    # Pages have their own `namespace`.
    namespace_of=Namespace,
    OVERDUE_SECONDS=OVERDUE_SECONDS,
    REFRESH_SECONDS=REFRESH_SECONDS,
)
_templates.filters.update(
    number=lambda value: wording.number(round(value, 1)),
    span=span,
    run_time=wording.run_time,
    exact=wording.exact,
    utc=lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
    limit_name=limit_name,
    as_json=_as_json,
    as_call=_call,
    cause=phrases.cause_phrase,
    job_sentences=jobs.job_sentences,
    place=jobs.place_phrase,
    start=jobs.start_phrase,
    state_label=limits.state_label,
    waiting_count=limits.waiting_count,
    obstacles=limits.obstacle_sentences,
    findings=health.finding_sentences,
    all_clear=health.all_clear,
    unit=_unit,
    set_state=phrases.set_state,
    set_sentences=phrases.set_sentences,
    working_limit=phrases.working_limit_sentence,
)
_templates.tests["masked"] = lambda value: isinstance(value, Masked)
