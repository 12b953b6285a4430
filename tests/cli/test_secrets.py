"""`dqm` prints no secret, as text or as JSON."""

import json

import pytest

from dq_middleware import Control
from dq_middleware.cli import commands
from dq_middleware.cli.calls import SecretArguments, call_of
from dq_middleware.core import failure_text

from ..web.test_secrets import fill_with_secrets


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_no_command_prints_a_secret(dq, dqm, monkeypatch, flags):
    # Earlier releases have stored errors with their secrets.
    monkeypatch.setattr(failure_text, "without_secrets", lambda text: text)
    monkeypatch.setattr(commands.Target, "control", lambda _: Control())
    sent = fill_with_secrets(dq)
    lines = ["status", "history", "actions", "dead list", "dead list --group", "waiting list"]
    printed = {line: dqm(*line.split(), *flags).out for line in lines + [f"why {id}" for id in sent]}
    assert {line: text for line, text in printed.items() if "hunter2" in text} == {}
    assert [line for line, text in printed.items() if "***" not in text] == []
    assert all(needed in printed["waiting list"] for needed in ("report.csv", "512", "token:acme"))
    assert not flags or all(map(json.loads, printed.values()))
    assert "hunter2" not in dqm("pause", "--actor", "token=hunter2", code=1).err


def test_a_positional_argument_is_secret_by_its_parameters_name(dq):
    _, waiting, _ = fill_with_secrets(dq)
    job = Control().why(waiting).job
    assert call_of(SecretArguments(Control()).masked(job)).startswith(
        "call('***', 'report.csv', 512, private_key='***'"
    )
    assert job.args[0] == "hunter2"
