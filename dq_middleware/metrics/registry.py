"""Makes the catalog's metrics, in registries of their own."""

import threading
from functools import partial
from typing import Any, TypeAlias

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, values

from .catalog import CATALOG
from .snapshots import Snapshot, snapshot

#: Gauges, each by its name and then its labels' values.
Gauges: TypeAlias = dict[tuple[str, ...], float]

# Dramatiq's Prometheus middleware turns the multiprocess mode on, and would then serve our metrics a second time.
_usual_value: Any = values.ValueClass
values.ValueClass = lambda kind, name, *rest, **options: (
    values.MutexValue if name in CATALOG or f"{name}_total" in CATALOG else _usual_value
)(kind, name, *rest, **options)


class Registry:
    """A metric is made when it is first used."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._metrics: dict[str, Any] = {}
        self._making = threading.Lock()

    def series(self, name: str, *labels: str) -> Any:
        with self._making:
            if name not in self._metrics:
                kind, label_names, help, buckets = CATALOG[name]
                make: Any = partial(Histogram, buckets=buckets) if buckets else Counter if kind == "counter" else Gauge
                self._metrics[name] = make(name, help, label_names, registry=self._registry)
        return self._metrics[name].labels(*labels) if labels else self._metrics[name]

    def snapshot(self) -> Snapshot:
        return snapshot(self._registry.collect())


def snapshot_of(gauges: Gauges) -> Snapshot:
    registry = Registry()
    for series, value in gauges.items():
        registry.series(*series).set(value)
    return registry.snapshot()
