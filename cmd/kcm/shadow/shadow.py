"""Running a manager as a shadow: its read-only client, its summaries and its metric."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kcm.catalogue import cloud, plugins
from kcm.catalogue.entry import Entry, Skipped
from kcm.shadow.pending_writes import PendingWrites, log
from pyinformer import Client, Manager
from pyinformer.cli.withheld_writes import changed_fields, read_target
from pyinformer.client import KubernetesError, ReadOnlyError
from pyinformer.runtime import TaskContext

_ROUNDS_PER_SUMMARY = 4
_MAX_NAMED = 5


def check_can_run(entry: Entry) -> None:
    """Raises `Skipped` for a controller that may act outside the API, or needs a POST to decide."""
    if entry in cloud.ENTRIES or entry in plugins.ENTRIES:
        raise Skipped("a shadow runs nothing that may act outside the API")
    if entry.alias == "csrapproving":
        raise Skipped("a shadow sends no SubjectAccessReview")


class Shadow(Collector):
    """Runs a manager with a read-only client, and reports the writes that it was refused.

    `period` is how long a write may stay undone, and the time between summaries.
    """

    def __init__(self, client: Client, period: float) -> None:
        self.pending = PendingWrites(period, self._fields)
        self.client = client.read_only(self.pending.note)
        self._reader = self.client.derive()
        self._period = period
        self._rounds_in_sync = 0

    async def _fields(self, refusal: ReadOnlyError) -> str:
        if refusal.resource_type is None or refusal.verb not in ("replace", "patch"):
            return ""
        try:
            return changed_fields(refusal, await read_target(self._reader, refusal))
        except (KubernetesError, ValueError) as error:
            log.debug("cannot tell which fields would change: %s", error)
            return ""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "Writes that the live manager has left undone for --shadow-patience."
        yield GaugeMetricFamily(
            "kcm_shadow_outstanding_writes",
            text,
            value=sum(each.is_outstanding for each in self.pending.writes),
        )

    def add_to(self, manager: Manager) -> None:
        manager.metrics.register(self)
        manager.task(name="shadow")(partial(self._report, manager))

    async def _report(self, manager: Manager, _: TaskContext) -> None:
        log.info("running as a shadow: nothing is written")
        problems = ["starting"]
        try:
            for number in count(1):
                await asyncio.sleep(self._period / _ROUNDS_PER_SUMMARY)
                problems = manager.problems()
                self._rounds_in_sync = 0 if problems else self._rounds_in_sync + 1
                if number % _ROUNDS_PER_SUMMARY == 0:
                    self._log_summary("summary", problems)
                self.pending.requeue_all()
        finally:
            self._log_summary("final summary", problems)

    def _log_summary(self, title: str, problems: list[str]) -> None:
        writes = self.pending.writes
        outstanding = [each for each in writes if each.is_outstanding]
        if outstanding:
            more = "; and more" if len(outstanding) > _MAX_NAMED else ""
            verdict = f"{len(outstanding)} ({'; '.join(map(str, outstanding[:_MAX_NAMED]))}{more})"
        elif problems:
            verdict = f"unknown ({problems[0]})"
        elif self._rounds_in_sync <= _ROUNDS_PER_SUMMARY:
            verdict = "unknown (too early to tell)"
        else:
            verdict = "none"
        if waiting := Counter(w.controller for w in writes if not w.is_outstanding):
            verdict += f"; undecided: {waiting.total()} ({', '.join(sorted(waiting))})"
        level = logging.WARNING if outstanding else logging.INFO
        log.log(level, "%s: outstanding writes: %s", title, verdict)
