"""`dqm web`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ..control import Control
from .options import count_option, text_option, where
from .terminal import CommandError, Exit, say, warn

DEFAULT_PORT = 9193
Port = Annotated[int, count_option("--port", "The console's. With 0, any that is free.", 0, 65535)]


def web(
    context: typer.Context,
    host: Annotated[str, text_option("--host", "ADDRESS", "Any but loopback needs a password.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    allow_changes: Annotated[bool, typer.Option("--allow-changes", help="Without it, it is read-only.")] = False,
    hide_arguments: Annotated[
        bool, typer.Option("--hide-arguments", help="Hide jobs' arguments, errors' texts and tracebacks.")
    ] = False,
    password_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A file with the password. Default: DQ_WEB_PASSWORD.")
    ] = None,
    path_prefix: Annotated[
        str, typer.Option(metavar="PATH", help="For a proxy that passes on a path such as /jobs.", show_default=False)
    ] = "",
) -> None:
    """Serve the web console, until Ctrl-C."""
    # It needs the extra `web`, and says so.
    from ..web import Access
    from ..web.server import Login, Server

    control: Control = context.obj.control()
    password = _password(password_file)
    login = Login(host, password, Access(control.operator, allow_changes, not hide_arguments))
    server = Server(control, login, port, path_prefix)
    say(f"The console for {where(control)} is at {server.url}")
    say("It allows changes." if allow_changes else "It is read-only. To allow changes, give --allow-changes.", "dim")
    if password:
        warn("Browsers send the password as it is with each request, so put a proxy with TLS in front.")
    server.run()


def _password(file: Path | None) -> str | None:
    name, password = "DQ_WEB_PASSWORD", os.environ.get("DQ_WEB_PASSWORD")
    if file is not None:
        try:
            name, password = "The password file", file.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
            raise CommandError(f"The password file could not be read. {cause}.", Exit.USAGE) from None
    # A secret that failed to load must not open the console.
    if password is not None and not password.strip():
        raise CommandError(f"{name} is empty. Give a password, or leave it out.", Exit.USAGE)
    return password and password.strip()
