"""Tells by its name whether an argument, a header or a field holds a secret."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

# The patterns apply to a name in lower case without its punctuation, so `apiKey` and `X-Api-Key` read alike.
_PASSWORD = re.compile(r"passw(?:or)?d|passphrase|pwd$|^(?:db|smtp|mail|user|redis|admin|ftp|proxy)?pass$")
_KINDS_OF_KEY = (
    "api|app|access|account|auth|consumer|decryption|encryption|hmac|licen[cs]e|master|priv|private|secret|session"
    "|shared|signing|ssh|subscription"
)
_OTHER_SECRET = re.compile(
    rf"(?:secret|token|credential|cred|cookie|cookiejar|authori[sz]ation|auth|bearer|jwt|dsn|connectionstring"
    rf"|(?:{_KINDS_OF_KEY})key|^x.+signature)s?(?:b64|base64|bytes|data|header|hex|json|pem|str|string|value)?\d*$"
)
_ABOUT_A_SECRET = re.compile(r"(?:file|path|count|length|policy|userid)$")
_LONGEST_NAME = 100


def is_secret(name: object, value: object = "") -> bool:
    """Tells whether the value must be hidden. A flag such as `needs_auth` and a count such as `max_tokens` need not."""
    if isinstance(name, bytes):
        name = name[-_LONGEST_NAME:].decode("latin-1")
    if not isinstance(name, str) or isinstance(value, bool | None):
        return False
    letters = _letters_of(name[-_LONGEST_NAME:])
    if letters.endswith("tokens") and _is_count(value):
        return False
    return is_password(name) or bool(_OTHER_SECRET.search(letters))


def is_password(name: str) -> bool:
    letters = _letters_of(name[-_LONGEST_NAME:])
    return bool(_PASSWORD.search(letters)) and not _ABOUT_A_SECRET.search(letters)


def is_secret_field(fields: Mapping[Any, Any], name: object) -> bool:
    """Tells whether a field is secret by its own name, or as the value in `{"name": "Cookie", "value": ...}`."""
    labels = [fields.get(label) for label in ("name", "Name", "key", "Key")] if name in ("value", "Value") else [name]
    return any(is_secret(label, fields[name]) for label in labels)


def is_secret_item(items: object, place: int) -> bool:
    """Tells whether an item follows its secret name, as in `("Cookie", ...)` or `["login", "--password", ...]`."""
    if place == 0 or not isinstance(items, Sequence):
        return False
    name = items[place - 1]
    is_option = isinstance(name, str) and name.startswith("--")
    is_word = isinstance(name, bytes) or (isinstance(name, str) and bool(re.fullmatch(r"[\w-]{1,100}", name)))
    return is_word and (len(items) == 2 or is_option) and is_secret(name, items[place])


def is_secret_position(parameters: Sequence[str], place: int, value: object) -> bool:
    """Tells whether a positional argument is secret by its parameter's name. The last parameter may take many."""
    return bool(parameters) and is_secret(parameters[min(place, len(parameters) - 1)], value)


@lru_cache(maxsize=1024)
def _letters_of(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _is_count(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) < 10 and value.isdigit())
