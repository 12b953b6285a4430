"""The console's pages for job sets."""

from urllib.parse import quote

import dramatiq
import pytest

from dq_middleware import Control, JobSet, RateLimited
from dq_middleware.web import Access

from .test_text import AWKWARD


def start_import(dq, name):
    """One member has completed, one has failed, and two wait."""

    @dramatiq.actor(middleware=[RateLimited(2, 3600)], max_retries=0)
    def parse(is_broken):
        if is_broken:
            raise ValueError("page 7 of secret.pdf")

    with JobSet(name) as jobs:
        jobs.send(parse.message(number == 1) for number in range(4))
    dq.drain()
    return jobs


def test_a_set_has_a_bar_its_failures_and_a_cancel_button(dq, serve):
    jobs, console = start_import(dq, "import:7"), serve()
    for path in ("", "sets"):
        assert "import:7 Opened 0.0s ago 2 of 4 running 1" in console.get(path).text
    page = console.get("set", name="import:7")
    assert 'aria-valuemax="4" aria-valuenow="2"' in page.html
    assert "Pending 2 Completed 1 Skipped 0 Failed 1 Cancelled 0" in page.text
    assert "ValueError: page 7 of secret.pdf" in page.text
    assert console.get("search", q="import:7").headers["Location"] == "./set?name=import:7"

    (cancel,) = page.links("cancel-set")
    assert "This cancels 2 pending jobs" in console.get(cancel).text
    assert (console.post(cancel).status, jobs.progress().is_cancelled) == (409, False)
    assert console.confirm(cancel, reason="Wrong file").status == 303
    dq.advance(1)
    console.sees("set?name=import:7", "Failed 1 Cancelled 2")
    assert not console.get("set", name="import:7").links("cancel-set")
    assert [(each.by, each.command, each.reason) for each in Control().actions()] == [
        ("ada", "sets cancel", "Wrong file")
    ]
    assert console.get("set", name="other").status == 404


def test_a_viewer_sees_no_errors_text_and_cannot_cancel(dq, serve):
    start_import(dq, "import:7")
    console = serve(Access("bob", can_change=False, can_see_arguments=False))
    page = console.get("set", name="import:7")

    assert ("ValueError" in page.text, "secret.pdf" in page.text, page.links("cancel-set")) == (True, False, [])
    assert console.post("cancel-set?name=import:7", confirmed=2).status == 403


@pytest.mark.parametrize("text", AWKWARD, ids=lambda text: ascii(text[:12]))
def test_a_name_is_shown_as_it_is_and_its_links_lead_to_it(dq, serve, text, caplog):
    caplog.set_level("CRITICAL")
    jobs, console = start_import(dq, text[:200]), serve()
    pages = console.crawl(["sets", f"search?q={quote(text[:2], errors='surrogatepass')}"])
    assert {path: page.status for path, page in pages.items() if page.status != 200} == {}
    for path, page in pages.items():
        assert not any(raw in page.html for raw in ("<script>", "<img src=x", "\x1b", "\u202e", "\x00")), path

    assert console.confirm(pages["sets"].links("cancel-set")[0]).status == 303
    assert jobs.progress().is_cancelled
