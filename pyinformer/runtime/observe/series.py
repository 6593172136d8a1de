"""Counters and histograms for what every reconcile and request updates.

Those of prometheus_client take a lock and search their buckets in Python, which costs a
controller several percent of its CPU. These leave all such work to the scrape.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.utils import floatToGoString

Samples = Iterator[tuple[str, dict[str, str], float]]
"""The suffix of each sample's name, its own labels and its value."""


class Count:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0

    def samples(self) -> Samples:
        yield "_total", {}, self.value


class Buckets:
    __slots__ = ("_bounds", "_counts", "_sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def samples(self) -> Samples:
        totals = list(accumulate(self._counts))
        for bound, total in zip([*self._bounds, float("inf")], totals, strict=True):
            yield "_bucket", {"le": floatToGoString(bound)}, total  # type: ignore[no-untyped-call]
        yield "_count", {}, totals[-1]
        yield "_sum", {}, self._sum


S = TypeVar("S", Count, Buckets)


class Family(Generic[S]):
    """The series of one metric, by the values of their labels."""

    def __init__(self, describe: Callable[[], Metric], by: Sequence[str], new: Callable[[], S]):
        self._describe = describe
        self._by = by
        self._new: Callable[[], S] = new
        self._series: dict[tuple[object, ...], S] = {}

    def labels(self, *values: object) -> S:
        return self._series.get(values) or self._series.setdefault(values, self._new())

    def describe(self) -> list[Metric]:
        return [self._describe()]

    def collect(self) -> list[Metric]:
        metric = self._describe()
        for values, series in self._series.copy().items():  # A scrape runs in a thread.
            labels = dict(zip(self._by, map(str, values), strict=True))
            for suffix, own, value in series.samples():
                metric.add_sample(metric.name + suffix, labels | own, value)
        return [metric]


def counts(registry: CollectorRegistry, name: str, text: str, by: Sequence[str]) -> Family[Count]:
    family = Family(partial(Metric, name.removesuffix("_total"), text, "counter"), by, Count)
    registry.register(family)
    return family


def histograms(
    registry: CollectorRegistry, name: str, text: str, by: Sequence[str], bounds: Sequence[float]
) -> Family[Buckets]:
    family = Family(partial(Metric, name, text, "histogram"), by, partial(Buckets, bounds))
    registry.register(family)
    return family
