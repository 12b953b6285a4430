"""Who gets in, and which requests may change something."""

from urllib.parse import quote

import dramatiq
import pytest

from dq_middleware import ConfigurationError, Control, JobSet, RateLimited, WithoutOverlapping
from dq_middleware.web import Access, asgi_app, wsgi_app
from dq_middleware.web.changes import CHANGES
from dq_middleware.web.pages import PAGES

from .client import OWN_PAGE, basic


@pytest.fixture
def changes(dq):
    """The address of each kind of change, each with something to change."""

    @dramatiq.actor(middleware=[RateLimited(1, 3600, "api")], max_retries=0)
    def call():
        raise OSError

    @dramatiq.actor(middleware=[WithoutOverlapping("door")])
    def enter():
        pass

    call.send()
    waiting = call.send().message_id
    dq.drain()
    Control().set_limit("other", 1)
    Control().pause(key="other")
    addresses = ["limit?key=api", "clear-limit?key=other", "pause?key=api", "resume?key=other", "end-hold?key=api"]
    addresses += ["unlock?key=door", "reset?key=api", f"cancel?id={waiting}", "cancel-waiting?key=api"]
    addresses += ["cancel-set?name=import", "retry?all=1", "delete?all=1"]
    assert [each.partition("?")[0] for each in addresses] == list(CHANGES)
    with dq.hold_lock("door"), JobSet("import"):
        yield addresses


def made():
    """The commands in the action log, but for the fixture's own."""
    return [action.command for action in Control().actions()[:-2]]


def test_a_viewer_cannot_change_anything_by_any_request(serve, changes):
    viewer = serve(Access("vera", can_see_arguments=True))
    for address in changes:
        form = "max=1&confirmed=1"
        statuses = [viewer.request(method, address, form, OWN_PAGE).status for method in ("POST", "GET", "HEAD")]
        assert statuses == [403] * 3, address
        assert {viewer.request(method, address, form, OWN_PAGE).status for method in ("PUT", "DELETE")} == {405}
    pages = viewer.crawl()
    assert not [path for path, page in pages.items() if path.partition("?")[0] in CHANGES or '"post"' in page.html]
    assert "read-only" in pages[""].text
    assert made() == []


def test_no_get_changes_anything(serve, changes):
    operator = serve()
    assert {operator.get(f"{address}&max=1&confirmed=1").status for address in changes} == {200}
    assert {operator.post(page).status for page in PAGES} == {405}
    assert made() == []


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "null"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
    ],
    ids=str,
)
def test_a_change_from_another_site_is_refused(serve, changes, headers):
    operator = serve()
    assert {operator.post(address, headers, max=1, confirmed=1).status for address in changes} == {403}
    assert made() == []


def test_a_browser_that_sends_only_its_origin_may_change(serve, changes):
    operator = serve()
    assert operator.post("pause?key=api", {"Origin": operator.url.rstrip("/")}).status == 303
    assert made() == ["pause"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9193"}, 200),
        ({"Host": "[::1]:9193"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"Forwarded": "for=192.0.2.1"}, 403),
        ({"X-Real-IP": "192.0.2.1"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ],
    ids=str,
)
def test_without_a_password_only_this_machine_gets_in(dq, serve, headers, status):
    assert serve().get("", headers).status == status


def test_a_password_guards_every_address_and_the_name_is_logged(serve, changes):
    console = serve(password="pässword")
    style = console.get("", basic("ada", "pässword")).links("console")[0]
    for headers in ({}, basic("ada", "wrong"), basic("pässword", ""), {"Authorization": "Basic !é"}):
        replies = [console.get(path, headers) for path in ("", style, "nowhere")]
        replies.append(console.post("pause?key=api", OWN_PAGE | headers))
        assert {(reply.status, reply.headers["WWW-Authenticate"][:5]) for reply in replies} == {(401, "Basic")}

    proxied = basic("Zoë", "pässword") | {"Host": "jobs.example", "X-Forwarded-For": "192.0.2.1"}
    assert console.post("pause?key=api", proxied | {"Origin": "https://jobs.example"}).status == 303
    assert (made(), Control().actions()[0].by) == (["pause"], "Zoë")


def test_every_answer_has_the_policy(serve, changes):
    console = serve()
    replies = [*console.crawl().values(), console.get("nowhere"), console.post("pause?key=api", {})]
    for policy in {reply.headers["Content-Security-Policy"] for reply in replies}:
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert not any(loose in policy for loose in ("unsafe", "*", "http", "data:"))


@pytest.mark.parametrize("back", ["https://other.example", "//other.example", "./a/../../b", "javascript:x", "./\n"])
def test_a_link_cannot_lead_away_from_the_console(serve, changes, back):
    assert serve().post(f"pause?key=api&back={quote(back)}").headers["Location"] == "./"


def test_a_large_form_is_refused(serve, changes):
    assert serve().post("pause?key=api", reason="x" * 20_000).status == 413
    assert made() == []


@pytest.mark.parametrize("make", [asgi_app, wsgi_app])
def test_a_mounted_console_needs_authorize(make):
    with pytest.raises(TypeError, match="authorize"):
        make()
    with pytest.raises(ConfigurationError, match="needs authorize"):
        make(authorize=None)


@pytest.mark.parametrize("arguments", [("",), (None,), ("ada", "false"), ("ada", False, print)])
def test_access_takes_nothing_that_only_looks_true(arguments):
    with pytest.raises(ConfigurationError, match="Access takes"):
        Access(*arguments)
