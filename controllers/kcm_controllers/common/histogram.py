"""A histogram whose series are named exactly as the Go binary's are."""

from collections.abc import Iterator

from prometheus_client import Histogram, Metric


class GoHistogram(Histogram):
    """Writes a whole bucket bound as `le="1"`, not `le="1.0"`, since a query matches the text."""

    def collect(self) -> Iterator[Metric]:
        for family in super().collect():
            for sample in family.samples:
                if "le" in sample.labels:
                    sample.labels["le"] = sample.labels["le"].removesuffix(".0")
            yield family
