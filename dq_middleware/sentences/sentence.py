"""A sentence whose names the console can turn into links."""

from collections.abc import Iterator
from string import Formatter
from typing import Literal


class Sentence:
    """A template with its values. Users' text must only ever be a value, and never a part of the template.

    The console links the values named `actor`, `key`, `tenant`, `job` and `set`. It shows `command` and
    `error` as code.
    """

    def __init__(self, template: str, tone: Literal["", "warn", "bad"] = "", /, **values: object) -> None:
        self._template, self.tone, self._values = template, tone, values

    @property
    def parts(self) -> Iterator[tuple[str, object]]:
        """The pieces in their order, each with the name of its value. The template's own text has an empty name."""
        for text, name, _, _ in Formatter().parse(self._template):
            yield "", text
            if name:
                yield name, self._values[name]

    def __str__(self) -> str:
        return "".join(f"`{value}`" if name == "command" else str(value) for name, value in self.parts)
