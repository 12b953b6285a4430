"""Runs a job under which workers have died in a child process, where a death is known to be its own."""

from collections.abc import Callable
from typing import Any

from ..core.errors import ChildProcessDiedError, NoWorkerError, Snooze
from ..core.logs import logger
from ..core.message_options import CRASHES
from .delivery import Delivery

#: One death is usually an eviction, or another job's doing.
DEATHS_OF_A_SUSPECT = 2
_LONGEST_PAUSE = 60


class Crashed(Snooze):
    """The job goes to the back of its line, and stays a suspect."""


def run_suspect(delivery: Delivery, call_in_child: Callable[[], Any], max_crashes: int | None) -> Any:
    job = delivery.job
    try:
        return call_in_child()
    except NoWorkerError:
        # It applies a layer inside its function, which only the worker can do.
        raise Snooze(0) from None
    except ChildProcessDiedError as error:
        crashes = job.message.options[CRASHES] = int(job.message.options.get(CRASHES, 0)) + 1
        if max_crashes is None or crashes < max_crashes:
            logger.warning("Job %r of %r has killed its process: %s", job.message.message_id, job.name, error)
            raise Crashed(min(_LONGEST_PAUSE, 0.1 * 2 ** min(crashes, 10))) from None
        cause = ChildProcessDiedError(
            f"Job {job.name!r} has crashed its process {crashes} times, which is max_crashes. {error}"
        )
        delivery.fail_for_good(cause)
        raise cause from None
