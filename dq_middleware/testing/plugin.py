"""The `dq` fixture. pytest loads this module by itself."""

from collections.abc import Iterator

import pytest

from .harness import Harness


@pytest.fixture
def dq() -> Iterator[Harness]:
    """Stands in for Redis, the broker's transport and the workers of Dramatiq's global broker."""
    with Harness() as harness:
        yield harness
