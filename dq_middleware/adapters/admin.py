"""The broker operations behind operators' commands: reading and changing dead letters, and sending messages as is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from dramatiq import Message


class StoredLetter(NamedTuple):
    queue: str
    body: bytes
    #: When the job became a dead letter, by `time.time()`. It is None if the broker does not say.
    died_at: float | None
    #: The broker's own identifier for the dead letter.
    handle: Any


class BrokerAdmin(ABC):
    """An operator's access to a broker.

    If a command is interrupted at any point, each message is in its old place or its new place, or at worst in both.
    """

    @abstractmethod
    def count_ready(self, queue: str) -> int: ...

    @abstractmethod
    def count_dead_letters(self, queue: str) -> int: ...

    def find_queues(self) -> list[str]:
        """Returns queues that have messages, as far as the broker can list them. No worker need have declared them."""
        return []

    def peek_near(self, queue: str, died_at: float) -> Iterator[bytes]:
        """Yields some dead letters from around the time `died_at`. It works only if the adapter has `can_peek`."""
        raise NotImplementedError

    @abstractmethod
    def dead_letters(self, queue: str) -> Iterator[StoredLetter]:
        """Yields the current dead letters, oldest first. Any that is neither replayed nor deleted keeps its place."""

    @abstractmethod
    def replay(self, letter: StoredLetter, message: Message[Any]) -> bool:
        """Sends `message` and removes the dead letter.

        Like `delete`, it returns whether the dead letter was still there.
        """

    @abstractmethod
    def delete(self, letter: StoredLetter) -> bool: ...

    @abstractmethod
    def send(self, message: Message[Any], delay: int | None) -> None:
        """Sends a message to the broker, never to the waiting room. It returns once the broker has the message."""

    def close(self) -> None:  # noqa: B027
        """Closes any connection that the admin has opened. Most admins have none."""


class MemoryAdmin(BrokerAdmin):
    """The admin for the stub broker and the test kit, which keep their dead letters in lists."""

    def __init__(
        self, letters: Mapping[str, list[Any]], enqueue: Callable[..., object], count_ready: Callable[[str], int]
    ) -> None:
        self._letters = letters
        self._enqueue = enqueue
        self._count_ready = count_ready

    def count_ready(self, queue: str) -> int:
        return self._count_ready(queue)

    def peek_near(self, queue: str, died_at: float) -> Iterator[bytes]:
        return (letter.body for letter in self.dead_letters(queue))

    def count_dead_letters(self, queue: str) -> int:
        return len(self._letters.get(queue, ()))

    def dead_letters(self, queue: str) -> Iterator[StoredLetter]:
        return (StoredLetter(queue, each.encode(), None, each) for each in list(self._letters.get(queue, ())))

    def replay(self, letter: StoredLetter, message: Message[Any]) -> bool:
        self.send(message, None)
        return self.delete(letter)

    def delete(self, letter: StoredLetter) -> bool:
        letters = self._letters[letter.queue]
        place = next((place for place, each in enumerate(letters) if each is letter.handle), None)
        return place is not None and letters.pop(place) is letter.handle

    def send(self, message: Message[Any], delay: int | None) -> None:
        self._enqueue(message, delay=delay)
