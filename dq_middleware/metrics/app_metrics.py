"""The metrics in prometheus-client's default registry, which each process has for itself.

prometheus-client is imported only at a scrape: Dramatiq's Prometheus middleware must be able to import it first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prometheus_client import Metric

_ADDED_UP = ("counter", "histogram", "summary")


def collect() -> list[Any]:
    from prometheus_client import REGISTRY

    return [
        [family.name, family.documentation, family.type, [sample[:3] for sample in family.samples]]
        for family in REGISTRY.collect()
    ]


def merge(by_pid: dict[str, list[Any]], living: Collection[str]) -> Iterator["Metric"]:
    """Counts are added up over all processes. Anything else is shown for each living one, under its `pid`."""
    from prometheus_client import Metric

    families: dict[str, Metric] = {}
    totals: defaultdict[tuple[str, str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
    for pid, collected in by_pid.items():
        for family, documentation, kind, samples in collected:
            families.setdefault(family, Metric(family, documentation, kind))
            for name, labels, value in samples:
                if kind in _ADDED_UP and "quantile" not in labels:
                    if name != f"{family}_created":
                        totals[family, name, tuple(labels.items())] += value
                elif pid in living:
                    totals[family, name, tuple({**labels, "pid": pid}.items())] = value
    for (family, name, labels), value in totals.items():
        families[family].add_sample(name, dict(labels), value)
    return iter(families.values())
