import pytest

from .proxy import LossyProxy
from .rig import Rig, durable_redis


@pytest.fixture
def server(tmp_path):
    with durable_redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture(params=["redis", "rabbitmq"])
def rabbit(request):
    """Runs the test on each broker: it is None for Redis."""
    return request.getfixturevalue("rabbit_server") if request.param == "rabbitmq" else None


@pytest.fixture
def rig(tmp_path, server, rabbit):
    with Rig(tmp_path, server, rabbit) as rig:
        yield rig


@pytest.fixture
def redis_rig(tmp_path, server):
    with Rig(tmp_path, server, None) as rig:
        yield rig


@pytest.fixture
def proxy(server):
    with LossyProxy(server.port) as proxy:
        yield proxy
