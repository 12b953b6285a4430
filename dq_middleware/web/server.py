"""The standalone server of `dqm web`, with its login check."""

import hmac
import ipaddress
import re
import socket
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Mount, Router

from ..control import Control
from ..core.errors import ConfigurationError
from ..core.failure_text import LONGEST_TEXT
from .access import Access
from .app import asgi_app
from .guesses import Guesses, marking_known_browsers

_FORWARDING_HEADER = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip|x-original-.*|.*-(client|connecting)-ip")
_ASK_FOR_PASSWORD = {"WWW-Authenticate": 'Basic realm="dq_middleware", charset="UTF-8"'}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


@dataclass(frozen=True)
class Login:
    """The `authorize` of `dqm web`."""

    host: str
    password: str | None = field(repr=False)
    #: The permissions of every user. With a password, the name is replaced by the name that the user logs in with.
    access: Access
    _guesses: Guesses = field(default_factory=Guesses, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (self.password or is_loopback(self.host)):
            raise ConfigurationError(
                f"Without a password the console listens only on loopback, and not on {self.host!r}. "
                "Set DQ_WEB_PASSWORD, or give --password-file."
            )

    async def __call__(self, request: Request) -> Access:
        is_forwarded = any(map(_FORWARDING_HEADER.fullmatch, request.headers))
        if is_forwarded and not self.password:
            raise HTTPException(403, "This request came through a proxy, and the console has no password.")
        # Against DNS rebinding: a site can point its own name at 127.0.0.1, and could then read these pages.
        named = re.sub(r":\d*$", "", request.headers.get("host", ""))
        if is_loopback(self.host) and not (is_loopback(named) or is_forwarded):
            raise HTTPException(
                403, "The Host header does not name loopback. A proxy must send X-Forwarded-For, and needs a password."
            )
        if not self.password:
            return self.access
        name, password = _basic_credentials(request.headers.get("authorization", ""))
        name, right = name[:LONGEST_TEXT], self.password.encode(errors="surrogateescape")
        # A browser's first request has no password, and is no guess.
        if not (password and await self._guesses.check(request, name, lambda: hmac.compare_digest(password, right))):
            raise HTTPException(
                401, "Give your name, for the action log, and the console's password.", _ASK_FOR_PASSWORD
            )
        return Access(name or "(no name)", self.access.can_change, self.access.can_see_arguments)


def _basic_credentials(header: str) -> tuple[str, bytes]:
    scheme, _, encoded = header.partition(" ")
    with suppress(ValueError):
        name, _, password = b64decode(encoded if scheme.lower() == "basic" else "").partition(b":")
        return name.decode(errors="replace").strip(), password
    return "", b""


class Server:
    """The console's HTTP server. The constructor opens the port, so that a port in use fails immediately."""

    def __init__(self, control: Control, login: Login, port: int, path_prefix: str = "") -> None:
        prefix = f"/{path_prefix.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
            raise ConfigurationError("A path prefix has only letters, digits and . _ ~ - /, as in /jobs.")
        app = marking_known_browsers(asgi_app(authorize=login, control=control))
        self._app = Router([Mount(prefix, app)]) if prefix else app
        host = login.host.strip("[]")
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:
            raise ConfigurationError(f"The console cannot listen on {host!r}, port {port}: {error}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}{prefix}/"
        self.uvicorn = uvicorn.Server(
            uvicorn.Config(
                self._app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, server_header=False,
                timeout_graceful_shutdown=5,
            )
        )  # fmt: skip

    def run(self) -> None:
        """Serves requests until Ctrl-C, SIGTERM or a call of `stop`."""
        self.uvicorn.run([self._socket])

    def stop(self) -> None:
        self.uvicorn.should_exit = True
