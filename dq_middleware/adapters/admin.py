"""What an operator's command does on a broker: it works through the dead letters, and sends messages as they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from dramatiq import Message


class StoredLetter(NamedTuple):
    queue: str
    body: bytes
    #: By `time.time()`, if the broker says.
    died_at: float | None
    #: What the broker knows it by.
    handle: Any


class BrokerAdmin(ABC):
    """Wherever a command is cut off, each message is in one of its two places, or at worst in both."""

    @abstractmethod
    def count_ready(self, queue: str) -> int: ...

    @abstractmethod
    def count_dead_letters(self, queue: str) -> int: ...

    def peek_near(self, queue: str, died_at: float) -> Iterator[bytes]:
        """Some of the dead letters from about that time, if its adapter `can_peek`."""
        raise NotImplementedError

    @abstractmethod
    def dead_letters(self, queue: str) -> Iterator[StoredLetter]:
        """Those that are there now, the oldest first. Any that is neither replayed nor deleted keeps its place."""

    @abstractmethod
    def replay(self, letter: StoredLetter, message: Message[Any]) -> bool:
        """Sends the message in the letter's place. This and `delete` say whether the letter was still there."""

    @abstractmethod
    def delete(self, letter: StoredLetter) -> bool: ...

    @abstractmethod
    def send(self, message: Message[Any], delay: int | None) -> None:
        """Returns once the broker has it. It never goes to the waiting room."""

    def close(self) -> None:  # noqa: B027
        """Most need nothing closed."""


class MemoryAdmin(BrokerAdmin):
    """For the stub broker and the test kit, whose dead letters are lists."""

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
