"""A pytest plugin for one page's examples: it gives them a broker, and keeps them from every server."""

import sys

import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker

import dq_middleware

attempts = []


def refuse_connections(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        attempts.append(arguments)
        raise PermissionError("An example tried to reach a server.")


def drop(broker, message, *, delay=None):
    message.encode()
    return message


def pytest_configure():
    sys.addaudithook(refuse_connections)
    RedisBroker.enqueue = RabbitmqBroker.enqueue = drop
    dq_middleware.setup()


def pytest_sessionfinish(session):
    # The example may have swallowed the error.
    if attempts:
        print(f"An example tried to reach a server: {attempts[0]}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
