"""Starting and stopping one controller, task or daemon function in one cluster."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import anyio

from pyinformer._async.pacing import Pacer
from pyinformer._async.task_host import TaskHost
from pyinformer.cache import Lister
from pyinformer.runtime.cluster.gates import Gate, Permit
from pyinformer.runtime.controller.services import Services

log = logging.getLogger("pyinformer.runtime")


class Runner(ABC):
    """It starts when its gate first opens, so a standby has no handlers and piles up no keys."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.has_started = False
        self.start_has_ended = asyncio.Event()
        self._spawn = services.cluster.host.spawn

    async def run(self) -> NoReturn:
        services = self.services
        try:
            await services.wait_for_sync()
            first = await services.gate.open_further()
            self._spawn(services.recorder.run, f"the Events of {services.title}")
            await self._start(first)
            self.has_started = True
        finally:
            self.start_has_ended.set()
        while True:
            await self._take_up(await services.gate.open_further())

    @abstractmethod
    async def _start(self, permits: set[Permit]) -> None: ...

    @abstractmethod
    async def _take_up(self, permits: set[Permit]) -> None:
        """Begins with the keys that the gate has just opened for."""

    @abstractmethod
    def stop(self) -> None:
        """Lets no further work begin."""

    async def finish(self) -> None:
        """After `stop`, waits for the work that is under way, and for its Events."""
        await self.services.recorder.flush()


async def for_keys_under(
    permits: Collection[Permit], gate: Gate, store: Lister[Any], call: Callable[[str], object]
) -> None:
    """Calls back with each key of `store` that `gate` gives one of these permits for."""
    async for key in Pacer().each(store.keys()):
        if gate.permit_for(key) in permits:
            call(key)


async def stop_all(runners: Sequence[Runner], timeout: float, host: TaskHost) -> None:
    """Gives the work that is under way in `host` that long to finish."""
    for runner in runners:
        runner.stop()
    with anyio.move_on_after(timeout, shield=True) as limit:
        for runner in runners:
            if host.failure is None:  # A failure has cancelled all the work already.
                await runner.finish()
    if limit.cancelled_caught:
        log.warning("cancelling work that took over %g s to finish", timeout)
