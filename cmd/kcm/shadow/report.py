"""Running a manager as a shadow, and saying now and then how things stand."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count
from urllib.parse import unquote

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kcm.shadow.ledger import Ledger, log
from kcm.shadow.writes import changed_fields
from pyinformer import Client, Manager
from pyinformer.client import KubernetesError, ReadOnlyError
from pyinformer.runtime import TaskContext

_ROUNDS_PER_PATIENCE = 4
_MOST_NAMED = 5


class Shadow(Collector):
    def __init__(self, client: Client, patience: float) -> None:
        self.ledger = Ledger(patience, self._fields)
        self.client = client.read_only(self.ledger.note)
        self._reader = self.client.derive()
        self._patience = patience
        self._rounds_in_sync = 0

    async def _fields(self, refusal: ReadOnlyError) -> str:
        if refusal.method not in ("PUT", "PATCH"):
            return ""
        # Of the subresources that are written, only `scale` is not the object itself.
        parent, _, last = unquote(refusal.path).rpartition("/")
        is_part = last in ("status", "finalize", "approval")
        try:
            stored = await self._reader.request("GET", parent if is_part else f"{parent}/{last}")
            return changed_fields(refusal, stored)
        except (KubernetesError, ValueError) as error:
            log.debug("cannot tell which fields would change: %s", error)
            return ""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "Writes that the live manager has left undone for --shadow-patience."
        yield GaugeMetricFamily(
            "kcm_shadow_outstanding_writes",
            text,
            value=sum(wish.is_outstanding for wish in self.ledger.wishes),
        )

    def accompany(self, manager: Manager) -> None:
        manager.metrics.register(self)
        manager.task(name="shadow")(partial(self._keep_watch, manager))

    async def _keep_watch(self, manager: Manager, _: TaskContext) -> None:
        log.info("running as a shadow: nothing is written")
        problems = ["starting"]
        try:
            for number in count(1):
                await asyncio.sleep(self._patience / _ROUNDS_PER_PATIENCE)
                problems = manager.problems()
                self._rounds_in_sync = 0 if problems else self._rounds_in_sync + 1
                if number % _ROUNDS_PER_PATIENCE == 0:
                    self._sum_up("summary", problems)
                self.ledger.ask_again()
        finally:
            self._sum_up("final summary", problems)

    def _sum_up(self, title: str, problems: list[str]) -> None:
        wishes = self.ledger.wishes
        outstanding = [wish for wish in wishes if wish.is_outstanding]
        if outstanding:
            more = "; and more" if len(outstanding) > _MOST_NAMED else ""
            verdict = f"{len(outstanding)} ({'; '.join(map(str, outstanding[:_MOST_NAMED]))}{more})"
        elif problems:
            verdict = f"unknown ({problems[0]})"
        elif self._rounds_in_sync <= _ROUNDS_PER_PATIENCE:
            verdict = "unknown (too early to tell)"
        else:
            verdict = "none"
        if waiting := Counter(w.controller for w in wishes if not w.is_outstanding):
            verdict += f"; undecided: {waiting.total()} ({', '.join(sorted(waiting))})"
        level = logging.WARNING if outstanding else logging.INFO
        log.log(level, "%s: outstanding writes: %s", title, verdict)
