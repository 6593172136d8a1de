"""The metrics of the two controllers that publish the API server's CA."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from kcm_controllers.common.metrics import MILLISECONDS_UP, counter, histogram
from pyinformer.client import ApiError


class SyncMetrics:
    """Counts and times syncs by the status code that ended them."""

    def __init__(self, prefix: str) -> None:
        self._syncs = counter(f"{prefix}_sync_total", "Syncs.", "code")
        self._seconds = histogram(
            f"{prefix}_sync_duration_seconds", "Their duration.", "code", bounds=MILLISECONDS_UP
        )

    @contextmanager
    def measured(self) -> Iterator[None]:
        code, started = 500, perf_counter()
        try:
            yield
            code = 200
        except ApiError as error:
            code = error.code
            raise
        finally:
            self._syncs.labels(code).value += 1
            self._seconds.labels(code).observe(perf_counter() - started)
