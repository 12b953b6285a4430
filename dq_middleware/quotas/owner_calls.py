"""Lets a forked process call a function in the process that made it.

A fork has a copy of its parent's permits. Only the parent knows which of them it still has, and which costs have been
reported. Two copies of one refund would let jobs past the limit.
"""

import itertools
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakValueDictionary

_P = ParamSpec("_P")
_R = TypeVar("_R")

_ANSWER_SECONDS = 60.0

_numbers = itertools.count()
_offered: "WeakValueDictionary[int, OwnerCall[..., Any]]" = WeakValueDictionary()
#: By process id, the sockets on which that process receives calls, and on which its forks send them.
_sockets: dict[int, tuple[socket.socket, socket.socket]] = {}


class OwnerCall(Generic[_P, _R]):
    """A function that always runs in the process that wrapped it. Its arguments and its result must be picklable."""

    def __init__(self, function: Callable[_P, _R]) -> None:
        self._function, self._owner, self._number = function, os.getpid(), next(_numbers)
        _offered[self._number] = self

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        """Returns None if the owner has dropped this object, has ended, or does not answer."""
        if os.getpid() == self._owner:
            return self._function(*args, **kwargs)
        result: _R | None = None
        error, (own_end, owners_end) = None, Pipe()
        with own_end, suppress(OSError, EOFError, KeyError):
            with owners_end:
                socket.send_fds(_sockets[self._owner][1], [b"call"], [owners_end.fileno()])
            own_end.send((self._number, args, kwargs))
            if own_end.poll(_ANSWER_SECONDS):
                result, error = own_end.recv()
        if error is not None:
            raise error
        return result


def listen_if_needed() -> None:
    """Call it before a fork. A process that has nothing to offer gets no thread."""
    if _offered and os.getpid() not in _sockets:
        pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for each in pair:
            # The app may have set a default timeout.
            each.settimeout(None)
        if _sockets.setdefault(os.getpid(), pair) is pair:
            threading.Thread(target=_listen, args=[pair[0]], name="dq-forks", daemon=True).start()


def forget_parents_offers() -> None:
    """Call it in a new fork."""
    _offered.clear()
    for receiving, _ in _sockets.values():
        # A call then fails at once if its owner has ended.
        receiving.close()


def _listen(receiving: socket.socket) -> None:
    # Under gevent, a fork inherits this loop, and ends it by closing the socket.
    with suppress(OSError):
        while True:
            for descriptor in socket.recv_fds(receiving, 16, 1)[1]:
                threading.Thread(target=_answer, args=[Connection(descriptor)], name="dq-forks", daemon=True).start()


def _answer(fork: Connection) -> None:
    with fork, suppress(OSError, EOFError):
        number, args, kwargs = fork.recv()
        reply: tuple[object, Exception | None]
        try:
            reply = (call(*args, **kwargs) if (call := _offered.get(number)) else None), None
        except Exception as error:
            reply = None, error
        fork.send(reply)
