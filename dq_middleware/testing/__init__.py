"""Test jobs with no server and no sleep: the real layers and Lua scripts, on a clock that the test moves."""

from .harness import Harness
from .record import JobRecord

__all__ = ["Harness", "JobRecord"]
