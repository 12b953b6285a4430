"""Refuses, on import, a Dramatiq that is too old. The package's other modules would fail with an `ImportError`."""

import re

import dramatiq

from ..core.errors import ConfigurationError

_LOWEST = (2, 2)

if tuple(map(int, re.findall(r"\d+", dramatiq.__version__)[:2])) < _LOWEST:
    raise ConfigurationError(
        f"dq-middleware needs Dramatiq {_LOWEST[0]}.{_LOWEST[1]}, and Dramatiq {dramatiq.__version__} is installed. "
        "Install a version of Dramatiq that this release allows (see `pip check`)."
    )
