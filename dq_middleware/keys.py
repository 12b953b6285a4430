"""Programs written against the first release import these from here."""

from .core.keys import *  # noqa: F403
