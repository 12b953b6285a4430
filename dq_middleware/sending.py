"""Sends many messages in one call, and sends from async code."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import dramatiq
from dramatiq import Broker, Message

from .adapters.parcels import Parcel
from .app import App
from .core.acquiring import HasQuotas
from .core.errors import SendError
from .middleware import app_of
from .worker.bulk_sender import MOST_MESSAGES

R = TypeVar("R")

# A slow source of messages holds back those that it has given for about this long, or until it gives the next.
_GATHER_SECONDS = 0.1


def send_many(
    messages: Iterable[Message[Any]], *, delay: float | timedelta | None = None, broker: Broker | None = None
) -> list[Message[Any]]:
    """Sends the messages in their order, with one round trip for about a hundred of them.

    The result is the same as if each were sent in turn: Dramatiq's hooks run, and every layer applies.

    ```python
    send_many(parse.message(tenant, doc) for doc in docs)
    ```

    Args:
        messages: Messages of any actors, from `actor.message(...)` or a job class's `message()`. They are read a
            hundred at a time, so a generator may give any number.
        delay: Each message is delayed by this long. Give milliseconds, as in Dramatiq, or a `timedelta`.
        broker: The default is Dramatiq's global broker.

    Returns:
        The messages as they were sent, as `send()` returns them.

    Raises:
        SendError: If a message cannot be sent, or `messages` raises an error. It says which messages were sent.
    """
    sending, source = _Sending(broker, delay), _iterator_of(messages)
    while sending.send_next(source):
        pass
    return sending.sent


async def send_many_async(
    messages: Iterable[Message[Any]] | AsyncIterable[Message[Any]],
    *,
    delay: float | timedelta | None = None,
    broker: Broker | None = None,
) -> list[Message[Any]]:
    """Is `send_many` for async code. It never blocks the event loop, and hooks see the caller's context variables.

    `messages` may also be an async iterable. Any other iterable is read on another thread. If the call is cancelled,
    the hundred messages that are under way may still be sent, and no others are.
    """
    sending = _Sending(broker, delay)
    if isinstance(messages, AsyncIterable):
        await _send_from_async(sending, messages)
    else:
        source = await asyncio.to_thread(_iterator_of, messages)
        while await asyncio.to_thread(sending.send_next, source):
            pass
    return sending.sent


async def send_async(
    message: Message[R], *, delay: float | timedelta | None = None, broker: Broker | None = None
) -> Message[R]:
    """Sends one message without blocking the event loop. Hooks see the caller's context variables.

    ```python
    await send_async(parse.message(tenant, doc))
    ```

    It takes `delay` and `broker` as `send_many` does. It returns and raises what `send()` does.
    """
    return await asyncio.to_thread(_or_global(broker).enqueue, _checked(message), delay=_milliseconds(delay))


class _Sending:
    """One call of `send_many`."""

    def __init__(self, broker: Broker | None, delay: float | timedelta | None) -> None:
        self.sent: list[Message[Any]] = []
        self._app: App = app_of(_or_global(broker))
        self._delay = _milliseconds(delay)

    def send_next(self, source: Iterator[Message[Any]]) -> bool:
        """Sends the next messages of the source. Returns False if it has no more."""
        parcels: list[Parcel] = []
        has_more, deadline = False, time.monotonic() + _GATHER_SECONDS
        try:
            try:
                for message in source:
                    parcels.append(Parcel(_checked(message), message))
                    if has_more := len(parcels) == MOST_MESSAGES or time.monotonic() > deadline:
                        break
            except Exception:
                # A loop of sends would have sent these by now.
                self._app.send_all(parcels, self._delay)
                raise
            self._app.send_all(parcels, self._delay)
        except Exception as error:
            self.sent += [parcel.message for parcel in parcels if parcel.state == "sent"]
            unknown, unsent = ([each.original for each in parcels if each.state == it] for it in ("unknown", "unsent"))
            raise SendError(error, self.sent, unknown, unsent, source) from error
        self.sent += [parcel.message for parcel in parcels]
        return has_more


async def _send_from_async(sending: _Sending, messages: AsyncIterable[Message[Any]]) -> None:
    source, has_more = aiter(messages), True
    while has_more:
        gathered: list[Message[Any]] = []
        has_more, failure, deadline = False, None, time.monotonic() + _GATHER_SECONDS
        try:
            async for message in source:
                gathered.append(message)
                if has_more := len(gathered) == MOST_MESSAGES or time.monotonic() > deadline:
                    break
        except Exception as error:
            failure = error
        ready = _ending_with(gathered, failure)
        while await asyncio.to_thread(sending.send_next, ready):
            pass


def _ending_with(messages: list[Message[Any]], failure: Exception | None) -> Iterator[Message[Any]]:
    yield from messages
    if failure is not None:
        raise failure


def _or_global(broker: Broker | None) -> Broker:
    return broker or HasQuotas._broker_under_test or dramatiq.get_broker()


def _iterator_of(messages: Iterable[Message[Any]]) -> Iterator[Message[Any]]:
    if isinstance(messages, Message):
        raise TypeError("send_many takes several messages: put this one in a list.")
    return iter(messages)


def _checked(message: Message[R]) -> Message[R]:
    if not isinstance(message, Message):
        raise TypeError(
            f"Only a message can be sent, and this is of type {type(message).__name__}: "
            "write `actor.message(...)`, or `job.message()` for a job class."
        )
    return message


def _milliseconds(delay: float | timedelta | None) -> int | None:
    if isinstance(delay, timedelta):
        return round(delay.total_seconds() * 1000)
    if delay is not None and (
        isinstance(delay, bool) or not isinstance(delay, int | float) or not math.isfinite(delay)
    ):
        raise TypeError(f"delay must be a number of milliseconds or a timedelta, not {delay!r}.")
    return None if delay is None else round(delay)
