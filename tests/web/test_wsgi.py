"""The WSGI form, under the standard library's server."""

import threading
from wsgiref.simple_server import make_server

import pytest

from dq_middleware import Control
from dq_middleware.web import Access, wsgi_app

from .client import Client


@pytest.fixture
def mounted(dq):
    servers = []

    def mounted(authorize):
        servers.append(make_server("127.0.0.1", 0, wsgi_app(authorize=authorize)))
        threading.Thread(target=servers[-1].serve_forever, args=[0.05], daemon=True).start()
        return Client(f"http://127.0.0.1:{servers[-1].server_port}/")

    yield mounted
    for server in servers:
        server.shutdown()
        server.server_close()


def test_authorize_decides_for_each_request(mounted):
    def authorize(request):
        name = request.scope["wsgi_environ"].get("HTTP_X_USER")
        return name and Access(name, can_change=name == "ada")

    console = mounted(authorize)
    assert [console.get("controls", headers).status for headers in ({}, {"X-User": "vera"})] == [403, 200]
    for name in ("vera", "ada"):
        console.headers = {"X-User": name}
        console.post("pause?key=caf%C3%A9", reason="Wartung für heute")
    assert [(each.key, each.by, each.reason) for each in Control().controls()] == [("café", "ada", "Wartung für heute")]


@pytest.mark.parametrize("authorize", [lambda request: True, lambda request: "ada", lambda request: 1 / 0])
def test_an_authorize_that_is_wrong_lets_nobody_in(mounted, authorize):
    reply = mounted(authorize).get("controls")
    assert (reply.status, "Action log" in reply.text) == (500, False)
