"""Reads connection URLs. No error from here repeats a URL, since it may hold a password."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import redis

from ..core.errors import ConfigurationError

REDIS_SCHEMES = ("redis", "rediss", "unix")
AMQP_SCHEMES = ("amqp", "amqps")
DEFAULT_REDIS_URL = "redis://127.0.0.1:6379/0"

SOCKET_TIMEOUT = 5.0

# Celery's and Valkey's names for redis-py's schemes.
_SCHEME_ALIASES = {"redis+socket": "unix", "socket": "unix", "valkey": "redis", "valkeys": "rediss"}
_CERTIFICATE_CHECKS = {"0": "none", "1": "optional", "2": "required"}
_BAD_OPTION = (TypeError, ValueError, redis.RedisError)


def tidy_url(url: str) -> str:
    """Returns the URL with its scheme in its usual spelling, and without surrounding spaces and quotes.

    A paste or an env file often leaves those.
    """
    bare = str(url).strip()
    if bare[:1] in "\"'" and bare.endswith(bare[:1]):
        bare = bare[1:-1].strip()
    scheme, separator, rest = bare.partition("://")
    return _SCHEME_ALIASES.get(scheme.lower(), scheme.lower()) + separator + rest


def checked_scheme(url: str, name: str, schemes: Sequence[str]) -> str:
    """Checks the URL and returns its scheme. `name` is what error messages call the URL."""
    scheme, separator, _ = str(url).partition("://")
    if separator and "redis" in schemes and (kind := re.fullmatch(r"(?:rediss?[+-]?)?(sentinel|cluster)s?", scheme)):
        raise ConfigurationError(
            f"{name} cannot describe a Redis {kind[1].title()}. Build a redis-py client for it, and pass that to the "
            "broker and to JobMiddleware, as docs/integrations.md shows."
        )
    if scheme in REDIS_SCHEMES and re.search(r";\s*rediss?://", url, re.IGNORECASE):
        raise ConfigurationError(f"{name} lists several Redis servers. Give one address, or use a Sentinel client.")
    if not separator or scheme not in schemes:
        raise ConfigurationError(f"{name} must start with {' or '.join(f'{each}://' for each in schemes)}.")
    try:
        parts = urlsplit(url)
        # With an unescaped "/", "?" or "#" in a password, the text before it is read as the host or port.
        is_valid = parts.port != 0 and "@" not in parts.path + parts.fragment + parts.query.partition("=")[0]
        # An unset variable in `redis://$HOST` must not mean this machine.
        is_valid &= scheme == "unix" or bool(parts.hostname)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigurationError(f"{name} has no valid host and port. Percent-encode / ? # @ [ ] in a password.")
    return scheme


def checked_client(given: object, taker: str) -> redis.Redis | redis.RedisCluster | None:
    """Checks an argument that may be a URL, a client or None, and returns the client or None."""
    if isinstance(given, str):
        return redis_client(given, "The Redis URL")
    if not isinstance(given, redis.Redis | redis.RedisCluster | None):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise ConfigurationError(f"{taker} takes a Redis URL or a redis-py client (not async), not a {kind}.")
    return given


def redis_client(url: str, name: str) -> redis.Redis:
    """Returns a client with timeouts and health checks. It connects when it is first used."""
    url = tidy_url(url)
    scheme = checked_scheme(url, name, REDIS_SCHEMES)
    # redis-py would quietly use database 0.
    if scheme != "unix" and not re.fullmatch(r"/?[0-9]*/?", urlsplit(url).path):
        raise ConfigurationError(f"{name} must have a database number after its host and port, such as /0, or nothing.")
    # It would also drop the first folder of `unix://run/redis.sock`.
    if scheme == "unix" and (urlsplit(url).hostname not in (None, "localhost") or not urlsplit(url).path):
        raise ConfigurationError(f"{name} must have the socket's full path, as in unix:///run/redis.sock.")
    address, _, query = url.partition("#")[0].partition("?")
    options = _redis_options(query, scheme, name)
    try:
        client = _client(address, options)
    except _BAD_OPTION as error:
        cause = "an option that redis-py does not know" if isinstance(error, TypeError) else "a bad option value"
        # An `@` means that the text after the `?` may be the end of a password.
        wrong = [] if "@" in query else [each for each in options if not _accepts(address, {each: options[each]})]
        raise ConfigurationError(
            f"{name} has {cause} after its `?`{': ' if wrong else ''}{', '.join(wrong)}."
        ) from None
    # The app may share the URL, and Dramatiq reads its messages as bytes.
    client.connection_pool.connection_kwargs["decode_responses"] = False
    return client


def _redis_options(query: str, scheme: str, name: str) -> dict[str, str]:
    """Returns the URL's options, with Celery's spellings turned into redis-py's."""
    options: dict[str, str] = {}
    for option, value in parse_qsl(query):
        options.setdefault(option, value)
    if "virtual_host" in options:
        options.setdefault("db", options.pop("virtual_host").strip("/") or "0")
    if scheme != "rediss" and any(option.startswith("ssl") for option in options):
        raise ConfigurationError(f"{name} has options for TLS, which it would not use. Start it with rediss://.")
    if "ssl_cert_reqs" in options:
        check = options["ssl_cert_reqs"].lower().rpartition(".")[2].removeprefix("cert_")
        options["ssl_cert_reqs"] = check = _CERTIFICATE_CHECKS.get(check, check)
        if check not in _CERTIFICATE_CHECKS.values():
            raise ConfigurationError(f"{name} has a bad option value: ssl_cert_reqs is required, optional or none.")
        if check == "none":
            # Python refuses to check a host name without checking the certificate.
            options["ssl_check_hostname"] = "false"
    return options


def _client(address: str, options: dict[str, str]) -> redis.Redis:
    client = redis.Redis.from_url(
        f"{address}?{urlencode(options, quote_via=quote)}",
        socket_timeout=SOCKET_TIMEOUT,
        socket_connect_timeout=SOCKET_TIMEOUT,
        health_check_interval=30,
        # Each worker thread needs a connection, and gevent has thousands of threads.
        max_connections=2**16,
    )
    client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
    return client


def _accepts(address: str, options: dict[str, str]) -> bool:
    try:
        _client(address, options)
    except _BAD_OPTION:
        return False
    return True
