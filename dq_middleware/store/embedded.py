"""A Redis inside this process, for the demo and for tests. Limits in it hold for this process alone."""

import redis

from ..errors import ConfigurationError

NOT_INSTALLED = "The embedded Redis is not installed: install this package with its extra `embedded`."


def embedded_client() -> redis.Redis:
    """A client of a new, empty server."""
    try:
        import fakeredis
        import lupa  # noqa: F401
    except ImportError:
        raise ConfigurationError(NOT_INSTALLED) from None
    return fakeredis.FakeRedis(server=fakeredis.FakeServer())
