"""Decides whether a template could have produced a key, for code that has no job to fill the template with."""

from string import Formatter

from .keys import readable_key


def pieces_of(template: str) -> list[str]:
    """Returns the literal text before, between and after the template's fields."""
    pieces = [""]
    for text, field, _, _ in Formatter().parse(template):
        pieces[-1] += text
        if field is not None:
            pieces.append("")
    return pieces


def could_give(template: str, key: str, is_pattern: bool) -> bool:
    first, *others = pieces_of(template)
    if is_pattern or "%%" in key:
        beginning = key[:-1] if is_pattern else readable_key(key.partition("%")[0])
        return first.startswith(beginning) or (bool(others) and beginning.startswith(first))
    if not others:
        return key == first
    if not key.startswith(first):
        return False
    # A value may be empty, and it is in parentheses if another value follows it directly.
    rest = key[len(first) :]
    for piece in others[:-1]:
        _, found, rest = rest.partition(piece or ")")
        if not found:
            return False
    return rest.endswith(others[-1])
