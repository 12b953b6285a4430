"""Annotations that only a type checker can work out."""

import os
import subprocess
import sys
import textwrap
from types import ModuleType

import pytest

from dq_middleware import ConfigurationError

from ..support.servers import free_port
from ..support.site import ROOT

HEAD = """
import functools, json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import dramatiq
from dq_middleware import *

if TYPE_CHECKING:
    from shop import Carrier, Hidden

seen = []
"""


@pytest.fixture(params=["postponed", "deferred"])
def head(request):
    if request.param == "postponed":
        return "from __future__ import annotations\n" + HEAD
    if sys.version_info < (3, 14):
        pytest.skip("annotations are deferred from Python 3.14")
    return HEAD


@pytest.fixture
def load(head, dq, monkeypatch):
    def load(source):
        module = ModuleType("annotated_app")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(head + textwrap.dedent(source), vars(module))
        return module

    return load


any_annotation = pytest.mark.parametrize(
    "annotation", ["Hidden", "list[Hidden] | None", "json.OnlyInStubs", "json.JSONDecoder[int]"]
)

ACTORS = {
    "function": """
        @dramatiq.actor(middleware=LAYERS)
        def work(user: Hidden) -> Hidden: ...
    """,
    "async": """
        @dramatiq.actor(middleware=LAYERS)
        async def work(user: Hidden, *, more: Hidden = None) -> Hidden: ...
    """,
    "decorated": """
        def decorate(function):
            @functools.wraps(function)
            def wrapper(*args: Hidden, **kwargs: Hidden):
                return function(*args, **kwargs)
            return wrapper

        @dramatiq.actor(middleware=LAYERS)
        @decorate
        def work(user: Hidden): ...
    """,
    "partial": """
        def both(shop: Hidden, user: Hidden): ...
        work = dramatiq.actor(functools.partial(both, 1), actor_name="work", middleware=LAYERS)
    """,
    "generic": """
        class work(dramatiq.GenericActor):
            client: Hidden

            class Meta:
                middleware = LAYERS

            def perform(self, user: Hidden) -> Hidden: ...
    """,
}


@any_annotation
@pytest.mark.parametrize("kind", ACTORS)
def test_an_actor_keeps_its_parameters(dq, load, kind, annotation):
    source = textwrap.dedent(ACTORS[kind]).replace("Hidden", annotation)
    app = load(f"LAYERS = [RateLimited(1, 10, key='{{user}}')]\n{source}")
    for user in (1, 1, 2):
        app.work.send(user)
    dq.advance(60)

    assert [(job.state, job.starts) for job in dq.jobs()] == [("completed", [at]) for at in (0, 10, 0)]


LAYERS = """
    def audit(job: Hidden, next: Hidden) -> Hidden:
        seen.append("function")
        return next(job)

    class Audit:
        def handle(self, job: Hidden, next: Hidden) -> Hidden:
            seen.append("handle")
            return next(job)

    class Key:
        def __call__(self, job: Hidden) -> Hidden:
            seen.append("key")
            return "key"

    def cost(job: Hidden) -> Hidden:
        seen.append("cost")
        return 1

    def never(value: Hidden) -> Hidden:
        return False

    def layers(job: Hidden) -> Hidden:
        return [audit]

    @dramatiq.actor(middleware=[
        Audit(), Skip(when=never), RateLimited(1, 10, key=Key(), cost=cost), ThrottlesExceptions(when=never),
    ])
    def fixed(user: Hidden): ...

    @dramatiq.actor(middleware=layers)
    def built(user: Hidden): ...

    @dramatiq.actor
    def bare(user: Hidden): ...
"""


def test_layers_and_their_functions(dq, load):
    app = load(LAYERS)
    for actor in (app.fixed, app.built, app.bare):
        actor.send(1)
    dq.drain()

    assert [job.state for job in dq.jobs()] == ["completed"] * 3
    assert set(app.seen) == {"function", "handle", "key", "cost"}


JOB_CLASSES = """
    class Mixin:
        client: Hidden

    class Base(Dispatchable):
        registry: ClassVar[Carrier]

    @dataclass({options})
    class Ship(Mixin, Base, middleware=[RateLimited(1, 10, key="{{order}}")]):
        order: int
        address: Address
        carrier: ClassVar[Carrier]

        def middleware(self) -> Hidden:
            return []

        def handle(self) -> Hidden:
            seen.append(self.address)

    class Express(Ship):
        pass

    @dataclass
    class Address:
        town: str
"""


@any_annotation
@pytest.mark.parametrize("options", ["", "slots=True"])
def test_a_job_class_its_bases_and_a_field_whose_type_comes_later(dq, load, options, annotation):
    app = load(JOB_CLASSES.format(options=options).replace("Hidden", annotation))
    for job_class, order in ((app.Ship, 1), (app.Ship, 1), (app.Express, 2)):
        job_class.dispatch(order, app.Address("Bern"))
    dq.advance(60)

    assert [job.starts for job in dq.jobs()] == [[0], [10], [0]]
    assert app.seen == [app.Address("Bern")] * 3


@pytest.mark.parametrize(
    ("decorator", "cause"), [("@dataclass", "Ship has a field.*'Hidden'.*TYPE_CHECKING"), ("", "add @dataclass")]
)
def test_a_job_class_that_cannot_be_sent_imports_and_then_names_the_fix(load, decorator, cause):
    app = load(f"""
        {decorator}
        class Ship(Dispatchable):
            order: Hidden

            def handle(self): ...
    """)

    with pytest.raises(ConfigurationError, match=cause):
        app.Ship.dispatch(1)


def test_dqm_check(head, tmp_path):
    source = textwrap.dedent(LAYERS + JOB_CLASSES.format(options=""))
    (tmp_path / "tasks.py").write_text(f"{head}\nsetup('redis://127.0.0.1:{free_port()}')\n{source}")
    command = [sys.executable, "-m", "dq_middleware", "check", "tasks", "--offline"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "5 actors, 0 warnings." in ran.stdout, ran.stderr
