"""Counters, gauges and histograms. Every metric of the runtime is one of these.

Those of prometheus_client take a lock and search their buckets in Python, which costs a
controller several percent of its CPU. These leave all such work to the scrape.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, repeat
from operator import mul
from time import perf_counter
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.utils import floatToGoString

Samples = Iterator[tuple[str, dict[str, str], float]]
"""The suffix of each sample's name, its own labels and its value."""


def exponential(first: float, factor: float, count: int) -> list[float]:
    """Bounds that are multiplied out as Go's are, so that they have the same rounding errors."""
    return list(accumulate(repeat(factor, count - 1), mul, initial=first))


def as_go_writes(bound: float) -> str:
    """A query matches `le` as text, and Go writes `1` where prometheus_client writes `1.0`."""
    text: str = floatToGoString(bound)  # type: ignore[no-untyped-call]
    return text.removesuffix(".0")


class Count:
    """The value of a counter or a gauge."""

    __slots__ = ("_function", "_suffix", "value")

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        self._function: Callable[[], float] | None = None
        self.value: float = 0

    def set_function(self, function: Callable[[], float]) -> None:
        """Has each scrape ask `function`, from another thread."""
        self._function = function

    @contextmanager
    def track_inprogress(self) -> Iterator[None]:
        self.value += 1
        try:
            yield
        finally:
            self.value -= 1

    def samples(self) -> Samples:
        yield self._suffix, {}, self.value if self._function is None else float(self._function())


class Buckets:
    __slots__ = ("_bounds", "_counts", "_sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    @contextmanager
    def time(self) -> Iterator[None]:
        """Observes how many seconds the block takes."""
        started = perf_counter()
        try:
            yield
        finally:
            self.observe(perf_counter() - started)

    def samples(self) -> Samples:
        totals = list(accumulate(self._counts))
        for bound, total in zip([*self._bounds, float("inf")], totals, strict=True):
            yield "_bucket", {"le": as_go_writes(bound)}, total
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

    def remove(self, *values: object) -> None:
        self._series.pop(values, None)

    def clear(self) -> None:
        self._series.clear()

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
    stem = name.removesuffix("_total")
    new = partial(Count, name.removeprefix(stem))
    registry.register(family := Family(partial(Metric, stem, text, "counter"), by, new))
    return family


def gauges(registry: CollectorRegistry, name: str, text: str, by: Sequence[str]) -> Family[Count]:
    family = Family(partial(Metric, name, text, "gauge"), by, partial(Count, ""))
    registry.register(family)
    return family


def histograms(
    registry: CollectorRegistry, name: str, text: str, by: Sequence[str], bounds: Sequence[float]
) -> Family[Buckets]:
    family = Family(partial(Metric, name, text, "histogram"), by, partial(Buckets, bounds))
    registry.register(family)
    return family
