"""Declaring the controllers' own metrics, which have the Go binary's names, labels and buckets.

They are in prometheus_client's default registry. A series appears with the first `labels` call for
it. Update series only on the event loop, since they have no lock.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import anyio
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily

from pyinformer import Index, Watch
from pyinformer.api import Resource
from pyinformer.runtime import BackgroundTask, Caches, TaskContext
from pyinformer.runtime.observe import series
from pyinformer.runtime.observe.series import Buckets, Count, Family
from pyinformer.runtime.observe.series import exponential as exponential

T = TypeVar("T", bound=Resource)

Reading = Callable[[Caches], Mapping[tuple[str, ...], float]]
"""Gives a gauge's values by their labels. A scrape calls it in a thread."""

MILLISECONDS_UP = exponential(0.001, 2, 15)


def counter(name: str, text: str, *by: str) -> Family[Count]:
    return series.counts(REGISTRY, name, text, by)


def gauge(name: str, text: str, *by: str) -> Family[Count]:
    return series.gauges(REGISTRY, name, text, by)


def histogram(name: str, text: str, *by: str, bounds: Sequence[float]) -> Family[Buckets]:
    return series.histograms(REGISTRY, name, text, by, bounds)


def observing(kind: type[T], note: Callable[[T | None, T | None], object]) -> Watch[T]:
    """A watch that triggers nothing, and shows `note` each change from the election on."""

    def when(old: T | None, new: T | None) -> bool:
        note(old, new)
        return False

    return Watch(kind, lambda *_: (), when=when)


class ScrapedGauge:
    """A gauge that is worked out at each scrape. It has no series until a `GaugeTask` runs."""

    def __init__(self, name: str, text: str, *by: str) -> None:
        self._name, self._text, self._by = name, text, by
        self.source: tuple[Reading, Caches] | None = None
        REGISTRY.register(self)

    def collect(self) -> list[Metric]:
        family = GaugeMetricFamily(self._name, self._text, labels=self._by)
        if (source := self.source) is not None:
            read, caches = source
            for labels, value in read(caches).items():
                family.add_metric(labels, value)
        return [family]


class GaugeTask(BackgroundTask):
    """Shows gauges on the leader alone, so that a sum over all copies of kcm is right."""

    def __init__(
        self,
        name: str,
        readings: Mapping[ScrapedGauge, Reading],
        reads: Sequence[type[Resource]] = (),
        indexes: Sequence[Index[Any]] = (),
    ) -> None:
        super().__init__(name=name, reads=reads, indexes=indexes)
        self._readings = readings

    async def run(self, ctx: TaskContext) -> None:
        for each, read in self._readings.items():
            each.source = read, ctx.caches
        try:
            await anyio.sleep_forever()
        finally:
            for each in self._readings:
                each.source = None


def counting(index: Index[Any]) -> Reading:
    """Counts objects by an index whose values are tuples of labels, with no work for each one."""

    def read(caches: Caches) -> dict[tuple[str, ...], float]:
        store = caches[index.kind]
        values: Iterable[Hashable] = store.index_values(index.name)
        return {cast(tuple[str, ...], v): store.count_by_index(index.name, v) for v in values}

    return read


def census(name: str, counts: Sequence[tuple[ScrapedGauge, Index[Any]]]) -> GaugeTask:
    """A task whose gauges all count cached objects, each by its own index."""
    readings = {each: counting(index) for each, index in counts}
    return GaugeTask(name, readings, indexes=[index for _, index in counts])
