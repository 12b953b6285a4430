"""`dqm demo` as a user runs it, on each kind of server."""

import os
import re
import signal
import socket

import pika
import pytest

from ..support.servers import free_port, program
from .demo import LAYERS


def with_startup_code(folder, code):
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


def test_on_a_private_redis_while_the_metrics_port_is_taken(demo):
    program("redis-server")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        output = demo.start(DQ_METRICS_PORT=str(taken.getsockname()[1])).keeps_all_promises()
    assert "a private redis-server" in output


def test_on_the_embedded_server_if_no_redis_server_is_on_the_path(demo, tmp_path):
    assert "the embedded server" in demo.start(PATH=str(tmp_path)).keeps_all_promises()


def test_on_the_users_redis_which_it_leaves_as_it_was(demo, own_redis):
    own_redis.client.set("dramatiq:default", "the user's")
    output = demo.start(DQ_BROKER_URL=own_redis.url, DQ_NAMESPACE="dramatiq").keeps_all_promises()
    assert f"Redis at 127.0.0.1:{own_redis.port}, from DQ_BROKER_URL" in output
    assert own_redis.client.keys() == [b"dramatiq:default"]


def test_on_the_users_rabbitmq_which_it_leaves_as_it_was(demo, rabbit_server):
    output = demo.start(DQ_BROKER_URL=rabbit_server.url).keeps_all_promises()
    assert f"RabbitMQ at 127.0.0.1:{rabbit_server.port}" in output
    assert "guest" not in output
    queue = re.search(r"dqm-demo-\w+", output)[0]
    with rabbit_server.connect() as connection:
        for name in (queue, f"{queue}.DQ", f"{queue}.XQ"):
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
                connection.channel().queue_declare(name, passive=True)


def test_ctrl_c_leaves_no_process_file_or_key(demo, own_redis):
    demo.start(DQ_BROKER_URL=own_redis.url).wait_for_jobs()
    os.killpg(demo.process.pid, signal.SIGINT)
    assert "Traceback" not in demo.finish(130)
    assert list(demo.scratch.iterdir()) == []
    assert own_redis.client.keys() == []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_its_own_server_and_workers_end_with_it(demo, number, code):
    demo.start().wait_for_jobs()
    port = int(re.search(r"127.0.0.1:(\d+)", demo.log.read_text())[1])
    demo.process.send_signal(number)
    demo.finish(code)
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0


def test_layers_that_do_nothing_break_every_promise(demo, tmp_path):
    sabotage = "from dq_middleware.core.pipeline import Pipeline\nPipeline._add_built_in = lambda *_: None"
    output = demo.start(**with_startup_code(tmp_path, sabotage)).finish(1)
    assert demo.verdicts() == dict.fromkeys(LAYERS, "BROKEN")
    assert f"Promises broken: {', '.join(LAYERS)}." in output


def test_without_any_server_it_says_what_to_install(demo, tmp_path):
    no_lupa = with_startup_code(tmp_path, "import sys\nsys.modules['lupa'] = None")
    assert "extra `embedded`" in demo.start(PATH=str(tmp_path), **no_lupa).finish(2)


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_an_unreachable_broker_is_named_without_its_password(demo, scheme):
    address = f"127.0.0.1:{free_port()}"
    output = demo.start(DQ_BROKER_URL=f"{scheme}://user:hunter2@{address}").finish(3)
    assert address in output
    assert "hunter2" not in output
    assert "Traceback" not in output
