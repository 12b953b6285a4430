"""What `/metrics`, `/healthz` and `/readyz` say, for the whole command."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from itertools import accumulate
from typing import TYPE_CHECKING

from ..runtime.app import App
from . import app_metrics
from .catalog import CATALOG, Values
from .readings import Reading, broker_values, store_values
from .siblings import Siblings
from .tally import expected_series

if TYPE_CHECKING:
    from prometheus_client import Metric


class Pages:
    def __init__(self, app: App, siblings: Siblings) -> None:
        self._app = app
        self._siblings = siblings
        self._readings = [
            Reading("dq_store_up", partial(store_values, app)),
            Reading("dq_broker_up", partial(broker_values, app)),
        ]

    def get(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            from prometheus_client import generate_latest

            return HTTPStatus.OK, generate_latest(self)
        if path not in ("/healthz", "/readyz"):
            return HTTPStatus.NOT_FOUND, b"There are /metrics, /healthz and /readyz.\n"
        problems = "".join(
            f"Process {pid} {problem}.\n"
            for pid, answer in self._siblings.ask(b"h").items()
            for problem in answer.unhealthy + (answer.unready if path == "/readyz" else [])
        )
        return (HTTPStatus.SERVICE_UNAVAILABLE, problems.encode()) if problems else (HTTPStatus.OK, b"ok\n")

    def collect(self) -> Iterator["Metric"]:
        """Makes this a collector to prometheus-client."""
        readings = [reading.start() for reading in self._readings]
        answers = self._siblings.ask(b"m")
        gauges = {pid: answer.gauges for pid, answer in answers.items() if answer.gauges is not None}

        values: Values = defaultdict(float, dict.fromkeys(expected_series(self._app), 0.0))
        for pairs in (*self._siblings.saved("counts").values(), *gauges.values()):
            for series, value in pairs:
                values[tuple(series)] += value
        for finish in readings:
            values.update(finish())

        own = list(_families(values))
        yield from own
        # One name twice would spoil the whole page.
        taken = {family.name for family in own}
        merged = app_metrics.merge(self._siblings.saved("app"), living=gauges)
        yield from (family for family in merged if family.name not in taken)


def _families(values: Values) -> Iterator["Metric"]:
    from prometheus_client import core

    by_name: defaultdict[str, Values] = defaultdict(dict)
    for series in sorted(values):
        by_name[series[0]][series[1:]] = values[series]

    for name, (kind, labels, help, buckets) in CATALOG.items():
        own = by_name[name]
        if kind == "histogram":
            histogram = core.HistogramMetricFamily(name, help, labels=labels)
            bounds = [*map(str, buckets), "+Inf"]
            for job in (series[:-1] for series in own if series[-1] == "sum"):
                counts = accumulate(own.get((*job, str(index)), 0) for index in range(len(bounds)))
                histogram.add_metric(job, list(zip(bounds, counts, strict=True)), own[*job, "sum"])
            yield histogram
        else:
            family = core.CounterMetricFamily if kind == "counter" else core.GaugeMetricFamily
            metric = family(name, help, labels=labels)
            for series, value in own.items():
                metric.add_metric(series, value)
            yield metric
