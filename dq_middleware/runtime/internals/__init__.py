"""Every use of what Dramatiq does not document. tests/test_internals.py fails if a release moves any of it."""

from .brokers import (
    REDIS_ID,
    RabbitmqBodies,
    bury,
    check_supported,
    count_on_stub,
    declare_again,
    describe_rabbitmq,
    is_connected,
    is_rabbitmq,
    messages_to_flush,
    portable,
    wrap_method,
)
from .compatibility import check_dramatiq
from .exiting import exit_without_unfinished_jobs, make_event_loop_a_daemon
from .groups import keep_barrier
from .other_middleware import (
    ThreadCare,
    extend_time_limit,
    seconds_until_too_old,
    settle_skipped,
    show_waiting_in_django_admin,
)
from .redis_broker import filter_dispatch, guard_scripts, has_unread_messages, return_strays, send_heartbeat
from .worker import (
    WorkerPort,
    import_app,
    leave_quietly,
    own_function,
    plain_message,
    process_here,
    quieten_reconnects,
    worker_imports,
)

__all__ = [
    "REDIS_ID",
    "RabbitmqBodies",
    "ThreadCare",
    "WorkerPort",
    "bury",
    "check_dramatiq",
    "check_supported",
    "count_on_stub",
    "declare_again",
    "describe_rabbitmq",
    "exit_without_unfinished_jobs",
    "extend_time_limit",
    "filter_dispatch",
    "guard_scripts",
    "has_unread_messages",
    "import_app",
    "is_connected",
    "is_rabbitmq",
    "keep_barrier",
    "leave_quietly",
    "make_event_loop_a_daemon",
    "messages_to_flush",
    "own_function",
    "plain_message",
    "portable",
    "process_here",
    "quieten_reconnects",
    "return_strays",
    "seconds_until_too_old",
    "send_heartbeat",
    "settle_skipped",
    "show_waiting_in_django_admin",
    "worker_imports",
    "wrap_method",
]
