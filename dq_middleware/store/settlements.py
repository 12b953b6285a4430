"""A settlement tells Redis that a job is done with one guard."""

from collections.abc import Iterable
from typing import Literal, NewType, TypeAlias

from .scripts import Encoded

#: `ended` is neither a success nor a failure. `unused` gives back what a job that never started had taken.
Ending: TypeAlias = Literal["succeeded", "failed", "ended", "unused"]
Settlement = NewType("Settlement", str)


def settlement(encoded_rule: str, ending: Ending, holder: str = "", granted_at: str = "0") -> Settlement:
    return Settlement(f'{{"rule":{encoded_rule},"ending":"{ending}","holder":"{holder}","granted_at":{granted_at}}}')


def json_list(encoded_items: Iterable[str]) -> Encoded:
    return Encoded(f"[{','.join(encoded_items)}]")
