"""Which parts of a text or an argument count as secrets."""

import json
import subprocess
import sys

import pytest

from dq_middleware.core.keys import stored_key
from dq_middleware.core.masking import argument_without_secrets, field_without_secrets, without_secrets

PEM = "-----BEGIN RSA PRIVATE KEY-----\nhunter2\nhunter2\n-----END RSA PRIVATE KEY-----"
SECRET_NAMES = """
    password Password1 new_password_again db_pass pwd passphrase private_key privateKey private_key_pem secret secrets
    aws_secret_access_key SecretAccessKey client_secret credentials creds cookie cookies Set-Cookie Authorization auth
    X-Api-Key apiKeys APIKEY token tokens accessToken refresh_tokens X-Hub-Signature-256 jwt dsn AccountKey
"""
HARMLESS_NAMES = "key keys cache_key idempotency_key public_key token_count tokenizer author bypass secret_name sig"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_name_is_known_in_every_notation(name):
    value = "hunter2"
    data = [{name: value}, {name: [value]}, {name: {"a": value}}, [(name, value)], [(name.encode(), value.encode())]]
    texts = [f"{name}={value}", f"{name}: {value}", f"{name} = {value}", f"f({name}='{value} {value}')"]
    texts += [f"https://api/?a=1&{name}={value}", f"<{name}>{value}</{name}>", f"run --{name} {value}"]
    texts += [*map(repr, data), json.dumps(data[:4]), json.dumps(json.dumps(data[0])), stored_key(json.dumps(data[0]))]
    texts.append(repr(["run", f"--{name}", value]))
    assert [text for text in texts if value in without_secrets(text)] == []
    data += [{"name": name, "value": value}, ["run", f"--{name}", value], *texts]
    assert [each for each in data if value in repr(argument_without_secrets(each))] == []


@pytest.mark.parametrize("name", HARMLESS_NAMES.split())
def test_a_harmless_name_keeps_its_value(name):
    for each in ({name: "a"}, [[name, "a"]], f"{name}=a", f"{name}: a", f"f({name}='a')"):
        assert argument_without_secrets(each) == each


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Authorization: Bearer hunter2\nHost: api", "Authorization: ***\nHost: api"),
        ("Authorization:Basic hunter2", "Authorization:***"),
        ("Cookie: a=hunter2; b=hunter2", "Cookie: ***"),
        ("sent Bearer hunter2 twice", "sent Bearer *** twice"),
        ("password: correct horse, user: ada", "password: ***, user: ada"),
        ("password=a,b&c)d host=db", "password=*** host=db"),
        ("password=***hunter2", "password=***"),
        ("Server=db;Pwd={a;b=c};Uid=ada", "Server=db;Pwd=***;Uid=ada"),
        ("GET https://maps/?key=hunter2&q=x failed", "GET https://maps/?key=***&q=x failed"),
        ("https://s3/a?X-Amz-Signature=hunter2&sig=a%2B&signature=b", "https://s3/a?X-Amz-Signature=***&sig=***&signature=***"),
        ("maps%3Fkey=hunter2", "maps%3Fkey=***"),
        ("redis://:p@ss/w@db:6379/0 is down", "redis://:***@db:6379/0 is down"),
        ("postgres://ada@shop:hunter2@db", "postgres://ada@shop:***@db"),
        (f"https://{'0a' * 16}@sentry.example/1", "https://***@sentry.example/1"),
        ("ada:hunter2@tcp(db:3306)/shop", "ada:***@tcp(db:3306)/shop"),
        (f"cannot read {PEM} here", "cannot read *** here"),
        (f"cut short: {PEM[:45]}", "cut short: ***"),
        ("eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.abc has expired", "*** has expired"),
        (f"No such key sk_live_{'a' * 12}", "No such key ***"),
        (r'{"token": "a\"b", "n": 1}', '{"token": "***", "n": 1}'),
        ('{"token":12,"n":1}', '{"token":***,"n":1}'),
        ("f(credentials=Login(a='x)', b=['y']), n=1)", "f(credentials=***, n=1)"),
        ("{'token': 'cut sho", "{'token': '***"),
    ],
)  # fmt: skip
def test_only_the_secret_is_masked_and_only_once(text, shown):
    assert without_secrets(text) == shown
    assert without_secrets(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "token:acme",
        "reset_password:42",
        "RateLimited(max=1, key='x')",
        "RateLimited(key='password:{user}')",
        "KeyError: 'x'",
        "KeyError: 'password'",
        "InvalidToken: it has expired",
        "max_tokens=100, 'input_tokens': 5, token_count: 7",
        "f(token=None, needs_auth=True)",
        "notify('token', 'acme')",
        "    token = response.json()['token']",
        "    if token == other or not password:\n    raise",
        "The Bearer token is missing",
        "https://example.com:8443/a?page=2&monkey=1",
        "ssh://git@example.com/a",
    ],
)
def test_what_an_operator_needs_is_kept(text):
    assert without_secrets(text) == field_without_secrets("key", text) == text


def test_counts_and_flags_are_kept():
    arguments = {"max_tokens": 100, "tokens": "250", "needs_auth": True, "password": None}
    assert argument_without_secrets(arguments | {"token": 1234}) == arguments | {"token": "***"}


def test_a_secret_in_a_key_reaches_to_its_end():
    assert field_without_secrets("key", "api:token=a b, c") == "api:token=***"


def test_long_texts_that_almost_match_are_masked_in_linear_time():
    """In quadratic time, each of these texts would take hours. Only a process can be stopped in a match."""
    pieces = ["a", " ", "\\", "a:", "://a:", "://", "a-", "--a", "eyJ-", "token", "token='", "token=(", "token=) "]
    pieces += ["token=,", "password: ", "cookie: )", "-----BEGIN PRIVATE KEY-----", "Bearer ", "?key", "token = a."]
    program = f"""if True:
        from dq_middleware.core.masking import without_secrets
        for piece in {pieces!r}:
            without_secrets("@ " + piece * (300_000 // len(piece)))
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
