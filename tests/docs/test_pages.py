"""Runs each page's Python blocks as one module, with the tests that they define, and follows its links."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def python_of(text):
    """Keeps each line's number, so that a traceback points into the page."""
    source = ""
    for block in FENCE.finditer(text):
        if block[2] == "python":
            source += "\n" * (text.count("\n", 0, block.start(3)) - source.count("\n"))
            source += re.sub(rf"(?m)^{block[1]}", "", block[3])
    return source


def failure_of_examples(text, folder):
    (folder / "test_page.py").write_text(python_of(text))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    env |= {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'examples'}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    plugins = ["-p", "tests.docs.offline", "-p", "pytest_dq_middleware", "-p", "pytest_asyncio.plugin"]
    command = [sys.executable, "-m", "pytest", "-q", *plugins]
    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)
    return "" if run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) else run.stdout + run.stderr


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)$", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for link in re.findall(r'(?:\]\(|src="|href=")(?!\w+:)([^)"\s]+)', prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    failure = failure_of_examples(page.read_text(), tmp_path)

    assert not failure, failure


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_failing_test_in_a_page_is_caught_at_its_line(tmp_path):
    page = "Text\n```py\nnot python\n```\n```python\ndef test_it(dq):\n    assert dq.now == 1\n```\n"

    assert "test_page.py:7: AssertionError" in failure_of_examples(page, tmp_path)


def test_an_example_that_quietly_tries_a_server_is_caught(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"import socket\ntry: socket.socket().connect({listener.getsockname()})\nexcept OSError: pass\n"

        assert "tried to reach a server" in failure_of_examples(f"```python\n{source}```\n", tmp_path)


def test_broken_links_are_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[ok](#a-b-c) [ok](page.md) [no](page.md#d) ![no](gone.svg) [far](https://example.com)")

    assert list(broken_links(page)) == ["page.md#d", "gone.svg"]
