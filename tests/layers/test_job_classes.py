import abc
import asyncio
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import dramatiq
import pytest

from dq_middleware import ConfigurationError, Deduplicate, Dispatchable, RateLimited, current_job


class Size(Enum):
    SMALL = 1


@dataclass(frozen=True)
class Line:
    size: Size
    price: Decimal


@pytest.fixture
def greet(dq):
    @dataclass
    class Greet(Dispatchable):
        user: int
        greeting: str = "hello"

        def handle(self):
            return f"{self.greeting} {self.user}"

    return Greet


def test_dispatch_and_its_conditions(dq, greet):
    greet.dispatch(1)
    greet.dispatch_if(True, 2, greeting="hi")
    greet.dispatch_unless(False, user=3)
    assert greet.dispatch_if(False, 4) is None
    assert greet.dispatch_unless(True, 5) is None
    dq.drain()

    assert [job.result for job in dq.jobs(actor="Greet")] == ["hello 1", "hi 2", "hello 3"]


def test_a_message_serves_for_delays_pipelines_and_groups(dq, broker, greet):
    delayed = broker.enqueue(greet(1).message(), delay=5000)
    shout = dramatiq.actor(lambda text: text.upper(), actor_name="shout")
    (greet(2).message() | greet(3).message() | shout.message()).run()
    dramatiq.group([greet(4).message(), greet(5).message()]).run()
    dq.advance(5)

    assert dq[delayed].starts == [5]
    assert {job.result for job in dq.jobs()} == {*(f"hello {n}" for n in range(1, 6)), "HELLO 3"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Size, Size.SMALL),
        (date, date(2030, 1, 2)),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)),
        (timedelta, timedelta(seconds=1.5)),
        (UUID, UUID(int=7)),
        (Decimal, Decimal("0.10")),
        (bytes, b"\xff\x00"),
        (float, float("inf")),
        (int, 2**70),
        (tuple[int, str], (1, "1")),
        (frozenset[int], frozenset({1, 2})),
        (dict[int, date], {1: date(2030, 1, 2)}),
        (list[Line], [Line(Size.SMALL, Decimal("9.99"))]),
        (Line | None, None),
        (int | str, "7"),
        (Any, {"a": [1, None]}),
    ],
)
def test_fields_arrive_as_they_were_sent(dq, kind, value):
    @dataclass
    class Echo(Dispatchable):
        value: kind

        def handle(self):
            return [self.value]

    message = Echo.dispatch(value)
    dq.drain()

    assert dq[message].result == [value]
    assert type(dq[message].result[0]) is type(value)


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"frozen": True, "kw_only": True}])
def test_middleware_may_use_the_fields_and_goes_inside_the_class_keyword(dq, options):
    @dataclass(**options)
    class Import(Dispatchable, middleware=[Deduplicate("{supplier}:{page}")]):
        supplier: str
        page: int

        def middleware(self):
            return [RateLimited(1, 10, key=f"import:{self.supplier}")]

        def handle(self):
            return current_job().instance is self, current_job().arguments

    for supplier, page in [("{a}", 1), ("{a}", 1), ("{a}", 2), ("b", 1)]:
        Import.dispatch(supplier=supplier, page=page)
    dq.advance(60)

    assert [job.starts for job in dq.jobs()] == [[0], [], [10], [0]]
    assert dq.jobs()[0].result == (True, {"supplier": "{a}", "page": 1})


def test_handle_may_be_async(dq):
    @dataclass
    class Fetch(Dispatchable):
        async def handle(self):
            await asyncio.sleep(0)
            return current_job().name

    message = Fetch.dispatch()
    dq.drain()

    assert dq[message].result == "Fetch"


def test_class_keywords_are_actor_options_and_are_inherited(dq, broker):
    class Mail(Dispatchable, abc.ABC, queue_name="mail", max_retries=1):
        @abc.abstractmethod
        def handle(self): ...

    @dataclass
    class Welcome(Mail, actor_name="mail.welcome", max_retries=2):
        def handle(self):
            raise OSError

    message = Welcome.dispatch()
    dq.advance(3600)

    assert (message.queue_name, list(broker.actors)) == ("mail", ["mail.welcome"])
    assert (dq[message].state, len(dq[message].starts)) == ("failed", 3)


def test_derived_fields_are_worked_out_again_on_the_worker(dq):
    @dataclass
    class Total(Dispatchable):
        prices: list[int]
        total: int = field(init=False)

        def __post_init__(self):
            self.total = sum(self.prices)

        def handle(self):
            return self.total

    message = Total.dispatch([1, 2])
    dq.drain()

    assert (message.kwargs, dq[message].result) == ({"prices": [1, 2]}, 3)


def test_a_field_of_the_wrong_type_is_refused_by_the_sender(dq, greet):
    with pytest.raises(TypeError, match="fields of Greet do not fit"):
        greet.dispatch("seven")

    assert dq.jobs() == []


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "user: Field required"),
        ((), {"user": "seven"}, "user: Input should be a valid integer"),
        ((), {"user": 1, "__class__": "os.system"}, "__class__"),
        ((1,), {}, "positional arguments"),
    ],
)
def test_a_message_that_does_not_fit_fails_with_the_cause(dq, broker, greet, args, kwargs, cause):
    message = broker.actors["Greet"].send_with_options(args=args, kwargs=kwargs, max_retries=0)
    dq.drain()

    assert dq[message].state == "failed"
    assert cause in str(dq[message].error)


def test_a_name_in_a_message_runs_no_class_that_the_app_did_not_declare(dq, broker, greet):
    message = broker.enqueue(greet(1).message().copy(actor_name=f"{__name__}.Line"))
    dq.drain()

    assert isinstance(dq[message].error, dramatiq.ActorNotFound)
    assert dq[message].state == "failed"


def test_mistakes_in_a_class_name_it_and_the_fix(broker):
    class Plain(Dispatchable):
        user: int

        def handle(self): ...

    @dataclass
    class Idle(Dispatchable): ...

    @dataclass
    class Opaque(Dispatchable):
        lock: asyncio.Lock

        def handle(self): ...

    with pytest.raises(ConfigurationError, match="Plain must be a dataclass"):
        Plain.dispatch(1)
    with pytest.raises(ConfigurationError, match=r"Idle cannot be sent: give it `handle\(\)`"):
        Idle.dispatch()
    with pytest.raises(ConfigurationError, match=r"Opaque has a field that cannot be sent.*Lock"):
        Opaque.dispatch(asyncio.Lock())
    with pytest.raises(ConfigurationError, match=r"Listed.*a fixed list is a class keyword"):

        class Listed(Dispatchable):
            middleware = ()

            def handle(self): ...

    with pytest.raises(ConfigurationError, match=r"Later.*write it with `def`"):

        class Later(Dispatchable):
            async def middleware(self): ...

            def handle(self): ...


def test_fields_may_have_the_names_of_the_classs_own_methods(dq):
    @dataclass
    class Post(Dispatchable):
        message: str
        condition: str = ""

        def handle(self):
            return self.message

    message = Post.dispatch_if(True, message="hi", condition="new")
    dq.drain()

    assert dq[message].result == "hi"
