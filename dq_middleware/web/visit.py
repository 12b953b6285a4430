"""One request as a page sees it: its parameters, its access to the shared readings, and its response."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from functools import cached_property
from typing import Generic, ParamSpec, TypeVar, cast
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ..control import Control, Status
from ..core.errors import ConfigurationError, MigrationPendingError, NewerFormatError, ScriptError, StoreError
from ..core.masking import without_secrets
from . import notices
from .access import Access
from .readings import FRESH_SECONDS, OLD_SECONDS, Reading, Readings, Result
from .redaction import redacted
from .rendering import is_own_url, rendered, url
from .trends import Trends

P = ParamSpec("P")
T = TypeVar("T")

ROWS_PER_PAGE = 25

_LAST_PAGE = 400
_SAMPLED_LIMITS = 100
_LONGEST_PARAMETER = 2000
# A page waits briefly for a reading that is optional or has an earlier result, and longer for any other reading.
_BRIEF_SECONDS, _PATIENT_SECONDS = 0.1, 2.0
_SILENT_SECONDS = 3.0


class NotReadError(Exception):
    """The data that the page needs has not been read yet."""


class Shared:
    """What all the requests to one console have in common."""

    def __init__(self, control: Control) -> None:
        self.control, self.readings, self.trends = control, Readings(), Trends()
        self._watch_lock = threading.Lock()

    def status(self) -> Status:
        """Reads the status. In a large Redis, each call continues the search where the previous call stopped."""
        with self._watch_lock:
            return next(self._watch)

    @cached_property
    def _watch(self) -> Iterator[Status]:
        return self.control.watch(sample=_SAMPLED_LIMITS)


class Asked(Generic[T]):
    """A reading that a page has asked for. Ask for all of them before waiting for any."""

    def __init__(self, visit: "Visit", reading: Reading, fresh_for: float) -> None:
        self._visit, self._reading, self._fresh_for = visit, reading, fresh_for
        #: The error that made `optional` return None. If there is none, the reading has just not finished yet.
        self.problem: str | None = None
        #: When the value was read, by `time.monotonic()`.
        self.at = 0.0

    def required(self) -> T:
        return self._value(_BRIEF_SECONDS if self._reading.latest else _PATIENT_SECONDS)

    def optional(self) -> T | None:
        try:
            return self._value(_BRIEF_SECONDS)
        except (ConfigurationError, ScriptError, StoreError) as error:
            self.problem = without_secrets(str(error))
            self._visit.has_outage |= not isinstance(error, ConfigurationError)
        except NotReadError:
            pass
        return None

    def if_available(self) -> T | None:
        """Like `optional`, but it waits as long as `required` does, for a page that does not refresh itself."""
        with suppress(ConfigurationError, NotReadError, ScriptError, StoreError):
            return self.required()
        return None

    def if_ready(self) -> T | None:
        """Returns the value, or None if it is still being read. Unlike `optional`, it raises the reading's errors."""
        with suppress(NotReadError):
            return self._value(_BRIEF_SECONDS)
        return None

    def _value(self, patience: float) -> T:
        result = self._result(patience)
        if result.error:
            raise result.error
        self.at = result.at
        # A reading that is kept for long because it rarely changes does not make the page old, unless it is overdue.
        is_kept_on_purpose = self._fresh_for > FRESH_SECONDS and result.age < self._fresh_for + OLD_SECONDS
        self._visit.data_age = max(self._visit.data_age or 0, 0 if is_kept_on_purpose else result.age)
        with_arguments = self._visit.access.can_see_arguments
        if with_arguments not in result.shown:
            result.shown[with_arguments] = redacted(result.value, with_arguments=with_arguments)
        return cast(T, result.shown[with_arguments])

    def _result(self, patience: float) -> Result:
        latest, next = self._reading.latest, self._reading.next
        if next and wait([next], max(0, self._visit.began_at + patience - time.monotonic())).done:
            return next.result()
        silence = self._reading.silence
        if latest is None:
            self._visit.is_incomplete = True
            self._visit.is_kept_waiting |= silence >= _PATIENT_SECONDS
            raise NotReadError
        if not latest.error and silence > max(_SILENT_SECONDS, 3 * latest.took):
            raise StoreError(f"There has been no answer for {silence:.0f} seconds.")
        return latest


class Visit:
    def __init__(self, shared: Shared, request: Request, access: Access, body: bytes | None) -> None:
        """Only a POST has a `body`."""
        self.shared, self.control, self.access = shared, shared.control, access
        self.name: str = request.path_params["name"]
        self.is_post = body is not None
        self.began_at = time.monotonic()
        #: Whether the page lacks something that is still being read, and so should refresh soon.
        self.is_incomplete = False
        #: Whether that has already taken seconds.
        self.is_kept_waiting = False
        #: Whether the page lacks something because Redis or the broker has failed to answer.
        self.has_outage = False
        #: The age in seconds of the oldest reading that the page shows, or None if it shows none.
        self.data_age: float | None = None
        self._request, self._body = request, body or b""

    @cached_property
    def query(self) -> dict[str, str]:
        return _parsed(self._request.scope["query_string"])

    @cached_property
    def form(self) -> dict[str, str]:
        return _parsed(self._body)

    @property
    def back(self) -> str:
        """The page to return to after a change. It is always a console page, so a link cannot redirect elsewhere."""
        address = self.query.get("back", "")
        return address if is_own_url(address) else url("")

    def parameter(self, name: str) -> str:
        if not self.query.get(name):
            raise ConfigurationError(f"The address of this page needs a {name}.")
        return self.query[name]

    def chosen(self, *names: str) -> dict[str, str]:
        """Returns the named query parameters that have a value in the URL."""
        return {name: self.query[name] for name in names if self.query.get(name)}

    def refuse_blanks(self, *names: str) -> None:
        """Raises if one of these parameters is in the URL with no value. To ignore it would widen a change."""
        for name in names:
            if self.query.get(name) == "":
                raise ConfigurationError(f"The {name} in the address is empty, so it chooses nothing.")

    def offset(self, name: str = "page") -> int:
        """Returns the offset of the page's first row. The page number is capped, since later pages are slower."""
        page = self.query.get(name) or "1"
        if not (page.isascii() and page.isdigit() and 1 <= int(page) <= _LAST_PAGE):
            raise ConfigurationError(f"A list has pages 1 to {_LAST_PAGE}. To see other rows, narrow the list down.")
        return (int(page) - 1) * ROWS_PER_PAGE

    def ask(self, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Asked[T]:
        name = read.__qualname__, args, tuple(sorted(kwargs.items()))
        return self.ask_as(name, lambda: read(*args, **kwargs))

    def ask_as(self, name: Hashable, read: Callable[[], T], fresh_for: float = FRESH_SECONDS) -> Asked[T]:
        return Asked(self, self.shared.readings.start(name, read, fresh_for), fresh_for)

    def here(self, **changed: object) -> str:
        """This page's own address, with some parameters changed."""
        return url(self.name, **self.query | changed)

    def render(self, template: str, status_code: int = 200, /, **context: object) -> Response:
        headers = self._request.headers
        # A refresh of another tab must not take the notice away from the page that it is for.
        cookie = "" if "x-refresh" in headers else self._request.cookies.get(notices.COOKIE, "")
        notice = notices.ShownNotice.from_cookie(cookie)
        notice_id = notice.id if notice else headers.get("x-notice", "")[:_LONGEST_PARAMETER]
        fingerprint = notice_id and notices.controls_fingerprint(self.shared.readings, self.control, notice_id)
        response = rendered(
            template, status_code, visit=self, notice=notice, controls_fingerprint=fingerprint,
            namespace=self._namespace(), OLD_SECONDS=OLD_SECONDS, **context,
        )  # fmt: skip
        if cookie:
            response.set_cookie(notices.COOKIE, max_age=0, path=None)
        return response

    def problem(self, status_code: int, title: str, text: str) -> Response:
        return self.render("problem.html", status_code, title=title, text=without_secrets(text))

    def outage(self, error: Exception) -> Response:
        self.has_outage = True
        is_other_format = isinstance(error, MigrationPendingError | NewerFormatError)
        return self.render("outage.html", 503, outage=without_secrets(str(error)), is_other_format=is_other_format)

    def redirect(self, address: str, notice: str = "", *, is_warning: bool = False) -> Response:
        """Redirects to another page. The notice goes in a cookie, since another process may get the next request."""
        response = RedirectResponse(address, 303)
        if notice:
            cookie = notices.as_cookie(notice, is_warning=is_warning)
            # Without a path, the cookie applies to whatever URL prefix the browser sees the console under.
            response.set_cookie(notices.COOKIE, cookie, max_age=30, path=None, httponly=True, samesite="strict")
        return response

    def _namespace(self) -> str:
        with suppress(ConfigurationError):
            return self.control.namespace
        return ""


def _parsed(encoded: bytes) -> dict[str, str]:
    try:
        # A key may have half of a surrogate pair, and its link must still lead to it.
        values = dict(parse_qsl(encoded.decode(), keep_blank_values=True, errors="surrogatepass", max_num_fields=20))
    except ValueError:
        raise ConfigurationError("The address or the form is not UTF-8 text, or has too many fields.") from None
    if any(len(value) > _LONGEST_PARAMETER for value in values.values()):
        raise ConfigurationError(f"A value can have {_LONGEST_PARAMETER:,} characters.")
    return values
