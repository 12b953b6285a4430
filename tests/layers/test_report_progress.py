import math

import pytest

from dq_middleware import Control, FairShare, current_job

from .timelines import actor_with


@pytest.mark.parametrize("layers", [[], [FairShare("tenant")]], ids=["no layers", "from the waiting room"])
def test_why_has_the_last_report_while_the_job_runs(dq, layers):
    def body():
        for report in ((1,), (2.5, 10)):
            current_job().report_progress(0, 1)
            current_job().report_progress(*report)
            dq.advance(2)
            found = Control().why(current_job().message.message_id)
            seen.append((found.state, found.job.actor, found.progress))

    seen = []
    message = actor_with(layers, body, name="export").send()
    dq.drain()

    assert seen == [("running", "export", (1, None)), ("running", "export", (2.5, 10))]
    assert (Control().why(message.message_id).state, Control().why(message.message_id).progress) == ("completed", None)


@pytest.mark.parametrize("report", [(-1,), ("3",), (math.nan,), (1, math.inf), (True,), (None,)], ids=repr)
def test_a_bad_number_is_named(dq, report):
    message = actor_with([], lambda: current_job().report_progress(*report)).send()
    dq.drain()

    assert "must be a number from 0 up" in str(dq[message].error)
