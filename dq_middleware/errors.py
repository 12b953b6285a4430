"""Apps import from here the errors that `dq_middleware` itself does not export."""

from .core.errors import *  # noqa: F403
