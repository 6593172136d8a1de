"""The light counters and histograms, against prometheus_client's own."""

import math

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from pyinformer.runtime.observe import series


def page(registry):
    return [line for line in generate_latest(registry).splitlines() if b"_created" not in line]


def test_the_page_is_the_same_but_for_the_times_of_creation_and_whole_bounds():
    ours, theirs, bounds = CollectorRegistry(), CollectorRegistry(), [1e-8, 0.5, 1000]
    counts = series.counts(ours, "requests_total", "Requests.", ["code"])
    durations = series.histograms(ours, "seconds", "Durations.", ["code"], bounds)
    counter = Counter("requests_total", "Requests.", ["code"], registry=theirs)
    histogram = Histogram("seconds", "Durations.", ["code"], registry=theirs, buckets=bounds)
    for code, seconds in (200, 0), (200, 0.5), ('<"error">', 0.6), (200, 1e6):
        counts.labels(code).value += 1
        counter.labels(code).inc()
        durations.labels(code).observe(seconds)
        histogram.labels(code).observe(seconds)
    assert page(ours) == [line.replace(b'le="1000.0"', b'le="1000"') for line in page(theirs)]


def test_bounds_are_spelled_as_in_go():
    bounds = [*series.exponential(1e-8, 10, 6), 1, 2.5, 2592000, math.inf]
    assert " ".join(map(series.as_go_writes, bounds)) == (
        "1e-08 1e-07 1e-06 9.999999999999999e-06 9.999999999999999e-05 0.001 1 2.5 2.592e+06 +Inf"
    )
