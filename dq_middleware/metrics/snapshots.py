"""Adds up the metrics of a command's processes, from snapshots of their registries.

prometheus-client's multiprocess mode cannot serve here. It is chosen for a whole process by a variable that must be
set before the first import, it leaves out the app's own collectors, and it keeps the gauges of a killed process.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from prometheus_client import Metric

#: As JSON data. Each family is its name, help, type and samples, and each sample its name, labels and value.
Snapshot: TypeAlias = list[Any]

_COUNTS = ("counter", "histogram", "summary")


def snapshot(families: Iterable[Metric]) -> Snapshot:
    return [
        [
            each.name,
            each.documentation,
            each.type,
            [row[:3] for row in each.samples if row.name != f"{each.name}_created"],
        ]
        for each in families
    ]


def add_up(snapshots: Iterable[Snapshot]) -> list[Metric]:
    families: dict[str, Metric] = {}
    totals: defaultdict[tuple[str, str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
    for each in snapshots:
        for family, documentation, kind, samples in each:
            families.setdefault(family, Metric(family, documentation, kind))
            for name, labels, value in samples:
                totals[family, name, tuple(labels.items())] += value
    for (family, name, labels), value in totals.items():
        families[family].add_sample(name, dict(labels), value)
    return list(families.values())


def kept_apart(by_pid: Mapping[str, Snapshot], living: Collection[str]) -> Iterator[Snapshot]:
    """For the app's metrics. Only counts can be added up, so the rest get a `pid`, and go with their process."""
    for pid, each in by_pid.items():
        for *family, kind, samples in each:
            shown = []
            for name, labels, value in samples:
                if kind in _COUNTS and "quantile" not in labels:
                    shown.append((name, labels, value))
                elif pid in living:
                    shown.append((name, {**labels, "pid": pid}, value))
            yield [[*family, kind, shown]]
