"""No page shows a secret, and a viewer without arguments sees no text that may repeat them."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import dramatiq
import pytest

from dq_middleware import Control, FairShare, RateLimited, Snooze
from dq_middleware.core import failure_text
from dq_middleware.web import Access
from dq_middleware.web.redaction import redacted

from .browsing import shows

SECRETS = {
    "private_key": "hunter2",
    "aws_secret_access_key": "hunter2",
    "credentials": {"user": "hunter2"},
    "headers": [["Cookie", "id=hunter2"], ["Accept", "text/csv"]],
    "url": "https://maps.example/?key=hunter2",
}
TEXT = "Refused https://api.example/?key=hunter2 with password: hunter2, Authorization: Bearer hunter2"


def fill_with_secrets(dq):
    """Gives the ids of a dead letter, a waiting job and a snoozing job."""

    @dramatiq.actor(middleware=[FairShare("apiKey={api_key}"), RateLimited(1, 3600, "token:acme")], max_retries=0)
    def call(api_key, key, max_tokens, **more):
        try:
            raise OSError(TEXT)
        except OSError as error:
            raise ValueError(TEXT) from error

    @dramatiq.actor(middleware=[RateLimited(9, 60, "https://api.example/?sig=hunter2")])
    def poll():
        raise Snooze(3600, TEXT)

    sent = [call.send("hunter2", "report.csv", 512, **SECRETS).message_id for _ in range(2)]
    sent.append(poll.send().message_id)
    dq.drain()
    Control().pause(key="other", reason="Rotating private_key=hunter2")
    return sent


@pytest.mark.parametrize("was_stored_masked", [True, False])
def test_no_page_shows_a_secret(dq, serve, monkeypatch, was_stored_masked):
    if not was_stored_masked:
        monkeypatch.setattr(failure_text, "without_secrets", lambda text: text)
    failed, waiting, snoozing = fill_with_secrets(dq)
    stored = Control().why(failed).cause + Control().details(failed).traceback
    assert ("hunter2" not in stored) == was_stored_masked

    console = serve()
    pages = console.crawl(["", f"job?id={snoozing}"])
    assert [path for path, page in pages.items() if "hunter2" in page.html] == []
    assert "OSError: Refused https://api.example/?key=*** with" in pages[f"job?id={failed}"].text
    assert "Refused" in pages[f"job?id={snoozing}"].text
    for needed in ('key "report.csv"', "max_tokens 512", "text/csv", "token:acme"):
        assert needed in pages[f"job?id={waiting}"].text
    assert [len(Control().dead_list(error=text).letters) for text in ("key=hunt", "key=***")] == [0, 1]
    assert Control().details(waiting).kwargs == SECRETS


def test_notices_and_error_pages_show_no_secret(dq, serve, page):
    fill_with_secrets(dq)
    console = serve()
    assert "hunter2" not in console.post("pause?key=cookie%3Dhunter2").headers["Set-Cookie"]
    page.goto(f"{console.url}actor?name=secret%3Dhunter2")
    shows(page, "secret=***")


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("error ada@example.com", "error ***"),
        ("actor x, error ada@example.com, error type KeyError", "actor x, error ***, error type KeyError"),
        ("actor x, error type KeyError, error no, actor ada", "actor x, error type KeyError, error ***"),
        ("error ada, lovelace, older than 3600.0", "error ***, older than 3600.0"),
        ("error type mismatch for ada", "error ***"),
        ("error type Card, ada", "error ***"),
        ("actor x, error type KeyError", "actor x, error type KeyError"),
    ],
)
def test_the_log_hides_the_error_text_that_an_operator_filtered_by(dq, serve, stored, shown):
    with Control()._logged("dead delete", stored, ""):
        pass
    operator, support = serve(), serve(Access("sam"))
    for path in ("controls", f"action?id={Control().actions()[0].id}"):
        assert f"<bdi>{stored}</bdi>" in operator.get(path).html
        assert f"<bdi>{shown}</bdi>" in support.get(path).html


def test_no_text_that_a_job_wrote_reaches_a_viewer_without_arguments(dq, serve):
    failed, _, snoozing = fill_with_secrets(dq)
    with pytest.raises(ValueError, match="Refused"), Control()._logged("dead retry", "all", ""):
        raise ValueError("Refused by the broker")
    Control().dead_delete(error="Refused https", actor="call")
    starts = ["", f"job?id={failed}", f"job?id={snoozing}"]

    pages = serve(Access("sam", can_change=True)).crawl(starts)
    assert [path for path, page in pages.items() if "Refused" in page.html] == []
    assert "actor call, error ***" in pages["controls"].text


def test_records_are_redacted_inside_any_container():
    @dataclass(frozen=True)
    class Record:
        cause: str
        inner: object = None

    class Pair(NamedTuple):
        error: str
        count: int

    def nested(error, key):
        return {"a": (Record(error, [Record(error)]), Pair(error, 1)), "error": error, "keys": Counter({key: 2})}

    shown = redacted(nested("KeyError: ada", "token=hunter2"), with_arguments=False)
    assert shown == nested("KeyError", "token=***")
    assert (shown["a"][1].count, shown["keys"]["missing"]) == (1, 0)
