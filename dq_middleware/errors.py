"""The errors, under the name that programs may import them from. `dq_middleware` exports them too."""

from .core.errors import *  # noqa: F403
