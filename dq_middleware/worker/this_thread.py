"""Carries a message from one of Dramatiq's calls to the next, which share nothing but their thread."""

import threading

from ..core.outcome import Outcome
from .deliveries import WorkerDelivery
from .follow_ups import FollowUps


class ThisThread(threading.local):
    #: From the hook before a message until its acknowledgement.
    delivery: WorkerDelivery | None = None
    #: The delivery, until the executor has been given it.
    unstarted: WorkerDelivery | None = None
    outcome: Outcome | None = None
    #: Once the executor has returned. On a consumer's thread, once a delayed message that is due has been sent.
    follow_ups: FollowUps | None = None
