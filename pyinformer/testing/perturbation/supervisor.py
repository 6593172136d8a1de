"""Keeping the operator of one run up, as a kubelet would, and keeping the run's time."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from pyinformer.api import ResourceType
from pyinformer.api.coordination.v1 import Lease
from pyinformer.client import Client, NotFound
from pyinformer.testing.perturbation.activity import TICK, Activity
from pyinformer.testing.perturbation.operators import Instance, Launch, Operator
from pyinformer.testing.perturbation.traffic import Traffic

_START_SECONDS = 60
_RESTART_SECONDS = 0.5


class OperatorFailed(Exception):
    pass


class Supervisor:
    """The operator is up once it has asked something and has opened its usual `watches`.

    Until then no silence counts. It may exit by itself `exits` times.
    """

    def __init__(
        self,
        operator: Operator,
        launch: Launch,
        admin: Client,
        traffic: Traffic,
        activity: Activity,
        watches: Collection[ResourceType],
        exits: int,
    ) -> None:
        self._operator, self._launch, self._admin = operator, launch, admin
        self._traffic, self._activity = traffic, activity
        self._watches, self._exits_left = watches, exits
        self._instance: Instance | None = None
        self._is_wanted = True
        self._starting_for: float | None = 0
        self._requests_before = 0
        self.is_frozen = False
        """While this is set, as during a restore, nothing is started and no time passes."""
        self.busy = 0
        """How many things are known to take up the time, such as a step or a reconcile."""

    async def run(self) -> NoReturn:
        try:
            while True:
                if not self.is_frozen:
                    await self._tend()
                    self._activity.tick(is_pause=not self.busy and self._starting_for is None)
                await asyncio.sleep(TICK)
        finally:
            await self._kill()

    async def stop(self) -> None:
        self._is_wanted = False
        while self._instance is not None:
            await asyncio.sleep(TICK / 5)

    def start(self) -> None:
        self._is_wanted = True
        self.await_reconnection()

    def await_reconnection(self) -> None:
        self._starting_for = 0
        self._activity.stir("the operator is connecting")

    async def finish_work(self, hurry: bool) -> list[float]:
        if self._instance is None:
            return []
        self.busy += 1
        try:
            return await self._instance.finish_work(hurry)
        finally:
            self.busy -= 1

    async def _tend(self) -> None:
        if self._instance is not None and self._instance.has_exited:
            self._exits_left -= 1
            if self._exits_left < 0:
                raise OperatorFailed("the operator exited by itself")
            self.await_reconnection()
            await self._kill()
            await asyncio.sleep(_RESTART_SECONDS)
        if self._traffic.is_cut_off:
            self.await_reconnection()
        if self._traffic.is_cut_off or not self._is_wanted:
            await self._kill()
        if not self._is_wanted:
            self._starting_for = None
        elif self._instance is None:
            await self._start()
        elif self._starting_for is not None:
            self._check_start(self._starting_for)

    async def _kill(self) -> None:
        if self._instance is not None:
            await self._instance.kill()
            self._traffic.proxy.cut_connections()
            self._instance = None

    async def _start(self) -> None:
        # The next process would wait for the Leases to expire.
        self.busy += 1
        await self.release_leases()
        self._traffic.is_cut_off, self._requests_before = False, self._traffic.requests
        self._instance = await self._operator.start(self._launch)
        self.busy -= 1
        self.await_reconnection()

    async def release_leases(self) -> None:
        for namespace, name in list(self._traffic.leases):
            with suppress(NotFound):
                await self._admin.delete(Lease, name, namespace=namespace)

    def _check_start(self, waited: float) -> None:
        has_asked = self._traffic.requests > self._requests_before
        is_watching = all(self._traffic.watches[each] for each in self._watches)
        if has_asked and (is_watching or waited > self._operator.patience):
            self._starting_for = None
        elif waited > max(_START_SECONDS, self._operator.patience):
            raise OperatorFailed(
                "the operator has sent no request; it must connect as the variable KUBECONFIG "
                "says, or have {kubeconfig} on its command line"
            )
        else:
            self._starting_for = waited + TICK
            self._activity.stir("the operator is connecting")
