"""Masks the secrets in a text or in a job's argument.

The text may come from anyone, so masking takes linear time: a pattern either consumes what it scans, or looks ahead by
a bounded length.
"""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from .secret_names import is_password, is_secret, is_secret_field, is_secret_item

MASK = "***"

_DEEPEST = 100
_FIELDS_WITH_NAMES = ("key", "tenant", "name", "job_set", "subject")

# Secrets that have no name, and are known by their form. The group, if any, is kept.
_FORMS = re.compile(
    r"""-----BEGIN[A-Z ]{1,30}PRIVATE\ KEY[A-Z ]{0,10}-----.*?(?:-----END[A-Z ]{1,50}-----|\Z)
    | \b(?: eyJ[\w-]{8,2000}+\.[\w.-]{8,}+
          | (?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-(?:ant|proj)-)[\w-]{10,}+
          | (hooks\.slack\.com/services/)[\w/]++
          | ((?i:bearer)(?:\ |%20))(?!(?i:tokens?|auth|authentication|scheme|realm|error|of)\b)[\w.~+/=%|:-]++
        )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# A password may have any character, so it reaches to the last @ before a space.
_URL_WITH_COLON = re.compile(r"(://[^\s/:]*+:)(\S*+)")
_TOKEN_AS_USER = re.compile(r"(?<=://)[\w-]{20,}+(?=@|:\*\*\*@)")
_PASSWORD_IN_GO_DSN = re.compile(r"(?<=\w:)[^\s:]{1,100}(?=@(?:tcp|unix)\()")

# JSON inside JSON has escaped quotes, and a long key shows its quotes and spaces percent-encoded.
_QUOTE = r"""(?:\\{0,3}["']|%22)"""
_NAME = re.compile(
    rf"""(?:%22|(?<![\w-]))(?P<name>[\w-]++)
    (?: (?P<quoted>{_QUOTE}\]?\ ?(?:=>|:|=(?!=))(?:[ \t]|%20)*+)
      | (?P<equals>\]?=(?!=)|%3[Dd])
      | (?P<assigned>[ \t]{{1,20}}=>?(?!=)[ \t]*+)
      | (?P<label>:[ \t]++)
      | (?P<colon>:)
      | (?P<listed>{_QUOTE},\ ?(?=b?{_QUOTE}))
      | (?P<tag>>)
    ) | (?<![\w-])(?P<option>--[\w-]++)\ (?!-)""",
    re.VERBOSE,
)
_SECRET_IN_QUERY = re.compile(r"(?:[?&]|&amp;|%3F|%26)(?:key|sig|signature|hmac|j?sessionid)$", re.IGNORECASE)
_START_OF_PAIR = re.compile(rf"(?<!\w)[(\[]b?{_QUOTE}$")
_EXCEPTION = re.compile(r"(?:Bad|Empty|Expired|Incorrect|Invalid|Malformed|Missing|No|Unexpected|Unknown|Wrong)[A-Z]")
_HEADER = re.compile(r"(?:authorization|cookie)$", re.IGNORECASE)
_NAME_BEFORE_COLON = re.compile(r"passw(?:or)?d|(?:proxy-)?authorization|(?:set-)?cookie|x-.*", re.IGNORECASE)

# A mask, a template's field and a constant are no secrets. Nor is the code in a traceback's `token = fetch()`.
_NO_SECRET = re.compile(r"""(?:\*\*\*|\{\w{1,50}\}|None|null|[Tt]rue|[Ff]alse)(?=$|[\s,;:&.)\]}"'\\…])""")
_CODE = re.compile(r"await |[\w.]{1,100}[(\[]")
_COUNT = re.compile(r"""["']?(\d{1,9})\b""")

_OPENING_QUOTE = re.compile(rf"b?({_QUOTE})")
_OPENING_BRACKET = re.compile(r"(?:[A-Z]\w{0,50})?\(|[\[{]")
_BRACKET_OR_TEXT = re.compile(r"""[(\[{]|[)\]}]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""", re.DOTALL)
# Where a value without quotes ends. One word is the rule, but a password may have spaces, and a header fills its line.
_END_OF_TEXT = r"""[\r\n]|\\[rn]|["'][,:)\]}]|</|$"""
_NEXT_FIELD = r"""[,;&][\w.-]{1,40}=|,["']"""
_END_OF_WORD = re.compile(rf"\s|{_NEXT_FIELD}|{_END_OF_TEXT}")
_END_OF_PHRASE = re.compile(rf"[,;] | [\w.-]{{1,40}}[=:]|{_NEXT_FIELD}|{_END_OF_TEXT}")
_END_OF_HEADER = re.compile(_END_OF_TEXT)


def without_secrets(text: str) -> str:
    """Masks the values that have a secret's name or a secret's form, and the passwords in URLs."""
    return _without_named_secrets(_without_unnamed_secrets(text), is_name=False)


def field_without_secrets(field: str, text: str) -> str:
    """Masks a record's field. In a key or a name nothing shows where a value ends, so the mask reaches to the end."""
    return _without_named_secrets(_without_unnamed_secrets(text), is_name=field in _FIELDS_WITH_NAMES)


def argument_without_secrets(value: Any, depth: int = 0) -> Any:
    """Returns a masked copy of whatever the app's encoder has decoded. An unknown object becomes its `repr`."""
    if isinstance(value, int | float | None):
        return value
    if depth > _DEEPEST:
        return "…"
    if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        value = vars(value)
    if isinstance(value, Mapping):
        return {
            argument_without_secrets(name if isinstance(name, str | int | float | None) else repr(name)): (
                MASK if is_secret_field(value, name) else argument_without_secrets(each, depth + 1)
            )
            for name, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            MASK if is_secret_item(value, place) else argument_without_secrets(each, depth + 1)
            for place, each in enumerate(value)
        ]
    return without_secrets(value if isinstance(value, str) else repr(value))


def _without_unnamed_secrets(text: str) -> str:
    text = _FORMS.sub(lambda found: (found[1] or found[2] or "") + MASK, text)
    if "@" not in text:
        return text
    text = _URL_WITH_COLON.sub(_without_url_password, text)
    return _PASSWORD_IN_GO_DSN.sub(MASK, _TOKEN_AS_USER.sub(MASK, text))


def _without_url_password(url: re.Match[str]) -> str:
    _, at, host = url[2].rpartition("@")
    return f"{url[1]}{MASK}@{host}" if at else url[0]


def _without_named_secrets(text: str, *, is_name: bool) -> str:
    pieces: list[str] = []
    copied = searched = 0
    while found := _NAME.search(text, searched):
        searched = found.end()
        if not _names_secret(found):
            continue
        start, end = (found.end(), len(text)) if is_name and found["equals"] else _span_of_value(found)
        if start < end:
            pieces += text[copied:start], MASK
            copied = searched = end
    return "".join([*pieces, text[copied:]])


def _names_secret(found: re.Match[str]) -> bool:
    text, name, value_at = found.string, found["name"] or found["option"], found.end()
    count = _COUNT.match(text, value_at)
    if not (is_secret(name, count[1] if count else "") or _is_secret_in_query(found)):
        return False
    if _NO_SECRET.match(text, value_at):
        return False
    match found.lastgroup:
        case "assigned":
            return not _CODE.match(text, value_at)
        case "label":
            return not _EXCEPTION.match(name)
        case "colon":
            # This is also how limits' keys are written, such as `token:acme` and `reset_password:42`.
            return bool(_NAME_BEFORE_COLON.fullmatch(name))
        case "listed":
            name_at = found.start("name")
            return name.startswith("--") or bool(_START_OF_PAIR.search(text, max(0, name_at - 6), name_at))
        case "tag":
            return text.endswith(("<", ":"), 0, found.start())
    return True


def _is_secret_in_query(found: re.Match[str]) -> bool:
    """`key=` is a secret in a URL, and is harmless elsewhere."""
    return bool(found["equals"] and _SECRET_IN_QUERY.search(found.string, max(0, found.start() - 5), found.end("name")))


def _span_of_value(found: re.Match[str]) -> tuple[int, int]:
    text, start = found.string, found.end()
    if opening := _OPENING_QUOTE.match(text, start):
        return opening.end(), _closing_quote(text, opening.end(), opening[1])
    rest = _after_brackets(text, start) if _OPENING_BRACKET.match(text, start) else start
    ending = _end_for(found).search(text, rest)
    end = ending.start() if ending else len(text)
    return start, rest + len(text[rest:end].rstrip(""",;)]}"' """))


def _end_for(found: re.Match[str]) -> re.Pattern[str]:
    if found["option"] or found.string.endswith(("?", "&"), 0, found.start()):
        return _END_OF_WORD
    if found["tag"] or (_HEADER.search(found["name"]) and not found["quoted"]):
        return _END_OF_HEADER
    return _END_OF_PHRASE if is_password(found["name"]) else _END_OF_WORD


def _closing_quote(text: str, start: int, quote: str) -> int:
    """Returns the end of the text if the quote is never closed, as in a text that was cut short."""
    inside = re.compile(rf"(?:(?!{re.escape(quote)})(?:\\\\\\.|\\.|.))*+", re.DOTALL).match(text, start)
    return inside.end() if inside else len(text)


def _after_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _BRACKET_OR_TEXT.finditer(text, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        if depth == 0:
            return token.end()
    return len(text)
