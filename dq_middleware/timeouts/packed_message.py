"""Carries a job's message to a child process.

Its options go through the app's encoder, as they do on the way to any other process. Its arguments are pickled, since
a hook may have turned them into objects that the encoder does not know. Each way is also the other's fallback.
A message that has only Python's basic types needs neither precaution.
"""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, NoReturn, Self

from dramatiq import Message

_PLAIN = (str, int, float, bool, type(None))


class _BasicPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """Pickle calls this for everything but numbers, text, bytes and the built-in collections."""
        raise pickle.PicklingError


def pack(message: Message[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "bytes | _PackedMessage":
    """Packs the message, with the arguments that its function is to be called with."""
    fields = message.queue_name, message.actor_name, args, kwargs, message.options
    try:
        _BasicPickler(pickled := BytesIO()).dump((*fields, message.message_id, message.message_timestamp))
    except (pickle.PicklingError, RecursionError):
        return _PackedMessage.of(message, args, kwargs)
    return pickled.getvalue()


def unpack(packed: "bytes | _PackedMessage") -> Message[Any]:
    """Call it once the app is imported, and has set its encoder."""
    return Message(*pickle.loads(packed)) if isinstance(packed, bytes) else packed.unpack()


@dataclass(frozen=True)
class _PackedMessage:
    #: The message without its arguments and options.
    _envelope: Message[Any]
    _encoded: bytes | None
    _pickled_arguments: bytes | None
    _pickled_options: dict[str, bytes | None]

    @classmethod
    def of(cls, message: Message[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        arguments = _pickled((args, kwargs))
        try:
            encoded = (message if arguments else replace(message, args=args, kwargs=kwargs)).encode()
        except Exception as error:
            if arguments is None:
                raise TypeError(
                    f'Actor {message.actor_name!r} has isolation="process", but its arguments cannot be sent to '
                    "another process: neither pickle nor the app's encoder can write them."
                ) from error
            encoded = None
        options = {
            name: _pickled(each) for name, each in message.options.items() if not encoded or type(each) in _PLAIN
        }
        return cls(replace(message, args=(), kwargs={}, options={}), encoded, arguments, options)

    def unpack(self) -> Message[Any]:
        decoded = self._decode()
        try:
            args, kwargs = pickle.loads(self._pickled_arguments or b"")
        except Exception:
            if decoded is None:
                raise
            args, kwargs = decoded.args, decoded.kwargs
        options = self._unpickle_options() if decoded is None else decoded.options
        return replace(self._envelope, args=args, kwargs=kwargs, options=options)

    def _decode(self) -> Message[Any] | None:
        try:
            return Message.decode(self._encoded) if self._encoded else None
        except Exception:
            # The app may set its encoder in a worker's hook, which no child runs.
            if self._pickled_arguments is None:
                raise
            return None

    def _unpickle_options(self) -> dict[str, Any]:
        """Leaves out the options that exist only in the worker, such as an open span."""
        options = {}
        for name, pickled in self._pickled_options.items():
            with suppress(Exception):
                options[name] = pickle.loads(pickled or b"")
        return options


def _pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None
