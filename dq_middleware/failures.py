"""Sorts every error from Redis and RabbitMQ into temporary and permanent.

A temporary error is about the server: the same call can succeed later, so it is an outage and the call is repeated.
A permanent error is about the call or its data: repeating it would only hold up other jobs. An error that is not
known counts as temporary, since waiting loses nothing.

Sources: the error reference at redis.io (develop/reference/errors), and the reply codes of AMQP 0-9-1.
"""

import re
from typing import Literal

import pika.exceptions as amqp
import redis.exceptions
from dramatiq.errors import BrokerConnectionError

REDIS_ERRORS = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)
BROKER_ERRORS = (BrokerConnectionError, amqp.AMQPError, *REDIS_ERRORS)

#: The lowest limit that Redis can be given for one value or one command.
SMALLEST_REDIS_LIMIT = 2**20

# redis-py has a class for some error codes, and takes the code off their text. Only these classes can be permanent.
_REDIS_FAULTS_OF_THE_CALL = (redis.DataError, redis.exceptions.ClusterCrossSlotError)
# Checked first, since the text of an error inside a script names the script too.
_REDIS_STATE = re.compile(
    r"^(BUSY|MISCONF|NOREPLICAS|UNKILLABLE|DENIED|NOTREADY|REDIRECT|CLUSTERDOWN|MASTERDOWN)\b"
    r"|ACL failure|The user executing the script|Script killed|non local key|cluster is down|read.only"
)
_REDIS_BAD_CALL = re.compile(
    r"^(WRONGTYPE|CROSSSLOT)\b|user_script|Protocol error|exceeds maximum allowed size|not an integer"
)

# ACCESS_REFUSED is for a queue that this user may not use. PRECONDITION_FAILED is for a message over
# max_message_size, or a queue that exists with other arguments. NOT_FOUND and RESOURCE_LOCKED pass when a node or
# a client does, and the specification says that CONTENT_TOO_LARGE may be tried again.
_AMQP_BAD_CALL_ON_CHANNEL = (403, 406)
# FRAME_ERROR and SYNTAX_ERROR close the connection, but because of what was sent.
_AMQP_BAD_CALL_ON_CONNECTION = (501, 502)


class TooLargeError(redis.DataError):
    """Redis hangs up on a command that is over its limits, often before its error reply can be read."""

    def __init__(self, size: int) -> None:
        super().__init__(
            f"Redis hung up on a command of {size:,} bytes, and answers others. "
            "Raise its proto-max-bulk-len and client-query-buffer-limit, or send less"
        )


def cause_of(error: BaseException) -> BaseException:
    """Dramatiq wraps whatever its brokers meet in one kind of error."""
    inner = error.message if isinstance(error, BrokerConnectionError) else None
    return inner if isinstance(inner, BaseException) else error


def is_temporary(error: BaseException) -> bool:
    """An error that comes from no server, such as one from encoding a message, is permanent."""
    cause = cause_of(error)
    if isinstance(cause, amqp.ChannelClosedByBroker):
        return cause.reply_code not in _AMQP_BAD_CALL_ON_CHANNEL
    if isinstance(cause, amqp.ConnectionClosedByBroker):
        return cause.reply_code not in _AMQP_BAD_CALL_ON_CONNECTION
    if isinstance(cause, amqp.AMQPError):
        return isinstance(cause, amqp.AMQPConnectionError | amqp.AMQPChannelError)
    if type(cause) is redis.ResponseError:
        return bool(_REDIS_STATE.search(str(cause)) or not _REDIS_BAD_CALL.search(str(cause)))
    return isinstance(error, BROKER_ERRORS) and not isinstance(cause, _REDIS_FAULTS_OF_THE_CALL)


def redirection(error: BaseException) -> Literal["demoted", "moved", "moving"] | None:
    """Whether a temporary error says that the keys are served elsewhere, or are on their way there."""
    if isinstance(error, redis.ReadOnlyError | redis.exceptions.MasterDownError):
        return "demoted"
    if isinstance(error, redis.exceptions.MovedError):
        return "moved"
    if isinstance(error, redis.exceptions.AskError | redis.exceptions.TryAgainError):
        return "moving"
    # A Cluster client raises this once it has followed those two for a while.
    return "moving" if type(error) is redis.exceptions.ClusterError else None


def describe_failure(error: BaseException) -> str:
    cause = cause_of(error)
    return f"{type(cause).__name__}: {str(cause) or repr(cause)}"
