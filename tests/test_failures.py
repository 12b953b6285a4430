"""Which errors are outages. Those that a real server can be made to give are tested on one."""

import pika.exceptions as amqp
import pytest
import redis
from dramatiq.errors import ConnectionClosed

from dq_middleware.adapters.failures import is_temporary
from tests.support.polling import wait_until
from tests.support.servers import free_port

WRITE = "return redis.call('SET', KEYS[1], 1)"


def error_of(call, *arguments):
    with pytest.raises(redis.RedisError) as raised:
        call(*arguments)
    return raised.value


@pytest.mark.parametrize(
    "commands",
    [
        ["CONFIG SET maxmemory 1"],
        ["CONFIG SET min-replicas-to-write 1"],
        ["REPLICAOF 127.0.0.1 {unused}"],
        ["CONFIG SET replica-serve-stale-data no", "REPLICAOF 127.0.0.1 {unused}"],
        ["ACL SETUSER default -set"],
        ["ACL SETUSER default -eval"],
        ["ACL SETUSER default resetkeys"],
    ],
    ids=lambda commands: commands[0],
)
def test_the_state_of_a_redis_is_temporary(own_redis, commands):
    for command in commands:
        own_redis.client.execute_command(*command.format(unused=free_port()).split())

    assert is_temporary(error_of(own_redis.client.eval, WRITE, 1, "key"))


def test_a_redis_that_cannot_save_is_temporary(own_redis):
    client = own_redis.client
    (own_redis.folder / "dump.rdb").mkdir()
    client.config_set("save", "3600 1")
    client.bgsave()
    wait_until(lambda: client.info("persistence")["rdb_last_bgsave_status"] == "err")
    error = error_of(client.eval, WRITE, 1, "key")

    assert ("MISCONF" in str(error), is_temporary(error)) == (True, True)


def test_a_redis_that_is_busy_with_a_script_is_temporary(own_redis):
    client = own_redis.client
    client.config_set("busy-reply-threshold", 1)
    stuck = client.connection_pool.make_connection()
    stuck.send_command("EVAL", "while true do end", 0)

    def refusal():
        try:
            client.get("key")
        except redis.ResponseError as error:
            return error

    busy = wait_until(refusal)
    client.script_kill()

    assert [is_temporary(error) for error in (busy, error_of(stuck.read_response))] == [True, True]


@pytest.mark.parametrize(
    "script",
    [
        "return redis.call('LPUSH', KEYS[1], 1)",
        "return redis.call('INCR', KEYS[1])",
        "return redis.call('ZADD', 'other', 'no number', 1)",
        "return nil + 1",
        "return cjson.decode('{')",
        "error('anything')",
        "not Lua",
    ],
)
def test_a_fault_in_a_script_or_its_data_is_permanent(own_redis, script):
    own_redis.client.set("key", "text")

    assert not is_temporary(error_of(own_redis.client.eval, script, 1, "key"))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (redis.ConnectionError(), True),
        (redis.TimeoutError(), True),
        (redis.AuthenticationError(), True),
        (redis.BusyLoadingError(), True),
        (redis.exceptions.ClusterDownError("The cluster is down"), True),
        (redis.exceptions.TryAgainError(), True),
        (redis.exceptions.SlotNotCoveredError(), True),
        (redis.ResponseError("NEWCODE from a later Redis"), True),
        (redis.exceptions.ClusterCrossSlotError(), False),
        (redis.DataError(), False),
        (amqp.StreamLostError(), True),
        (amqp.ConnectionBlockedTimeout(), True),
        (amqp.ProbableAuthenticationError(), True),
        (amqp.ConnectionClosedByBroker(320, "CONNECTION_FORCED"), True),
        (amqp.ConnectionClosedByBroker(541, "INTERNAL_ERROR"), True),
        (amqp.ChannelClosedByBroker(404, "NOT_FOUND"), True),
        (amqp.NackError([]), True),
        (amqp.UnroutableError([]), True),
        (amqp.ChannelClosedByBroker(403, "ACCESS_REFUSED"), False),
        (amqp.ChannelClosedByBroker(406, "PRECONDITION_FAILED"), False),
        (amqp.ConnectionClosedByBroker(501, "FRAME_ERROR"), False),
        (amqp.ShortStringTooLong("queue"), False),
    ],
    ids=repr,
)
def test_an_error_is_the_same_kind_inside_dramatiqs_wrapper(error, expected):
    assert [is_temporary(error), is_temporary(ConnectionClosed(error))] == [expected] * 2


def test_an_error_that_comes_from_no_server_is_permanent():
    assert not is_temporary(TypeError("Object of type set is not JSON serializable"))
