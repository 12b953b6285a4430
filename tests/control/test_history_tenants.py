"""The tenant in the history."""

import pytest

from dq_middleware import Deduplicate, FairShare, JobSet, Skip
from dq_middleware.core.errors import ConfigurationError
from dq_middleware.middleware import app_of
from dq_middleware.store import logs

from ..layers.timelines import actor_with, failing_if


def sync_actor(*layers, name="sync"):
    skip = Skip(lambda job: job.arguments["end"] == "skipped")
    return actor_with([FairShare("{tenant}"), *layers, skip], lambda tenant, end="": failing_if(end == "failed"), name)


def ends(jobs):
    return sorted((job.state, job.tenant) for job in jobs)


@pytest.mark.parametrize("tenant", ["acme", 7, 'a "b" \\ é\n*', "sync"])
def test_every_record_has_the_tenant(dq, control, tenant):
    actor = sync_actor()
    for each in (tenant, f"{tenant}2", f"2{tenant}"):
        control.cancel(actor.send(each).message_id)
        for end in ("completed", "skipped", "failed"):
            actor.send(each, end)
    dq.drain()

    name = str(tenant)
    assert ends(control.history(tenant=tenant)) == [("cancelled", name), ("failed", name), ("skipped", name)]
    assert ends(control.history(tenant=tenant, state="completed")) == [("completed", name)]
    assert ends(control.history(tenant=tenant, state="failed", actor="sync")) == [("failed", name)]
    assert {letter.tenant for letter in control.dead_list().letters} == {name, f"{name}2", f"2{name}"}


def test_successes_are_filtered_by_actor_and_tenant(dq, control):
    for actor in (sync_actor(), sync_actor(name="mail")):
        actor.send("a"), actor.send("b")
    actor_with([], name="plain").send()
    dq.drain()

    def found(**filters):
        return sorted((job.actor, job.tenant) for job in control.history(state="completed", **filters))

    assert found(actor="mail") == [("mail", "a"), ("mail", "b")]
    assert found(tenant="a") == [("mail", "a"), ("sync", "a")]
    assert found(actor="mail", tenant="b") == [("mail", "b")]
    assert found(actor="plain") == [("plain", None)]
    assert found(tenant="*") == found(actor="other") == []


def test_a_duplicate_that_never_waited_has_its_tenant(dq, control):
    actor = sync_actor(Deduplicate())
    actor.send("acme"), actor.send("acme")
    dq.drain()

    assert ends(control.history()) == [("skipped", "acme")]


def test_a_member_of_a_cancelled_set_has_its_tenant(dq, control):
    actor = sync_actor()
    with JobSet("import") as jobs:
        jobs.send([actor.message("acme")])
    control.job_set_cancel("import")
    dq.advance(10)

    assert ends(control.history()) == [("cancelled", "acme")]


def test_a_record_of_an_earlier_release_has_no_tenant(dq, control, broker):
    record = {"actor": "sync", "queue": "default", "state": "failed", "error": "OSError"}
    logs.write(app_of(broker).connection, [logs.Entry(logs.Log(logs.ENDS, 10, 60), ".old", record)])

    assert ends(control.history()) == ends([control.why("old").ended]) == [("failed", None)]
    assert control.history(tenant="acme") == []


@pytest.mark.parametrize("tenant", ["", True, 1.5])
def test_a_tenant_is_text_or_a_whole_number(control, tenant):
    with pytest.raises(ConfigurationError, match="tenant"):
        control.history(tenant=tenant)
