"""The light counters and histograms, against prometheus_client's own."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from pyinformer.runtime.observe import series


def page(registry):
    return [line for line in generate_latest(registry).splitlines() if b"_created" not in line]


def test_the_page_is_the_same_but_for_the_times_of_creation():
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
    assert page(ours) == page(theirs)
