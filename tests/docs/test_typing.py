"""Checks the manual's examples and the example apps with mypy, as a user's code would be checked."""

import importlib
import os
import re
import subprocess
import sys

from dq_middleware.core import errors

from .test_pages import PAGES, ROOT, python_of

JOB_CLASS = """\
from dataclasses import dataclass
from dq_middleware import Dispatchable, Job, Layer, Next, RateLimited

@dataclass
class Report(Dispatchable):
    account: str
    pages: int = 1

    def handle(self) -> None: ...

async def awaiting(job: Job, next: Next) -> object:
    return await next(job)

layers: list[Layer] = [RateLimited(1, 1), awaiting, lambda job, next: next(job)]
Report.dispatch("acme", pages=2).message_id.upper()
Report.dispatch_if(True, account="acme")
Report.dispatch(7)  # wrong
Report.dispatch()  # wrong
Report.dispatch("acme", page=2)  # wrong
Report.dispatch_if(True, "acme", "two")  # wrong
Report.dispatch_unless(False, acount="acme")  # wrong
layers.append(len)  # wrong
"""


def test_the_examples_pass_and_mistakes_with_fields_and_layers_do_not(tmp_path):
    for page in PAGES:
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(python_of(page.read_text()))
    (tmp_path / "mistakes.py").write_text(JOB_CLASS)
    # Much of Dramatiq has no annotations.
    flags = ["--strict", "--allow-untyped-calls", "--follow-imports=silent", "--config-file="]
    command = [sys.executable, "-m", "mypy", *flags, ".", ROOT / "examples/app", ROOT / "examples/async_app"]
    env = os.environ | {"MYPYPATH": str(ROOT)}
    report = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=170).stdout

    wrong = {f"mistakes.py:{number}" for number, line in enumerate(JOB_CLASS.splitlines(), 1) if "# wrong" in line}
    assert set(re.findall(r"(?m)^(\S+): error", report)) == wrong, report


def test_the_reference_lists_every_public_name_and_no_other():
    listed = {}
    for module, names in re.findall(
        r"(?m)^\| `(dq_middleware[\w.]*)` \|.*\| (.*) \|$", (ROOT / "docs/api.md").read_text()
    ):
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", names))
    listed["dq_middleware.control"].add("Control")

    assert listed == {module: set(importlib.import_module(module).__all__) for module in listed}
    own_errors = (each for each in vars(errors).values() if getattr(each, "__module__", "") == errors.__name__)
    classes = (each for each in own_errors if isinstance(each, type))
    assert {each.__name__ for each in classes if issubclass(each, Exception)} <= listed["dq_middleware"]
