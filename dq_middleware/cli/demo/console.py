"""`dqm demo --web`: the console, on the example shop under load."""

import itertools
import threading
import time

from ...control import Control
from ...core.errors import SendError, StoreError
from ..terminal import CommandError, Exit, say
from . import shop
from .stage import Stage


def show_console(stage: Stage, port: int) -> None:
    from ...web import Access
    from ...web.server import Login, Server

    control = Control()
    server = Server(control, Login("127.0.0.1", None, Access(control.operator, True, True)), port)
    stage.prepare_shop()
    threading.Thread(target=server.run, name="dq-console", daemon=True).start()
    load = shop.Load(control)
    for second in itertools.count():
        for child in stage.children:
            child.check_alive()
        try:
            load.send_second(second)
        except (SendError, StoreError) as error:
            raise CommandError(f"A job could not be sent. {error}", Exit.UNAVAILABLE) from None
        if second == 0:
            say(f"The console is at {server.url} and allows changes. Ctrl-C ends the demo.", "bold green")
        time.sleep(1)
