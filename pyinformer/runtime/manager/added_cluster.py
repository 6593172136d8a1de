"""A cluster that has been added to a running manager, with all the work that it brings."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import anyio

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.client import Client, KubernetesError
from pyinformer.client.internal import unthrottled
from pyinformer.runtime.cluster.availability import Availability
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.controller.runners import ControllerRunner, stop_all
from pyinformer.runtime.controller.services import Link, Supervisor
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.settings import HOME, ManagerSettings


@dataclass(frozen=True)
class Home:
    """What an added cluster needs of the running manager."""

    spec: ManagerSpec
    supervisor: Supervisor
    cluster: Cluster
    controllers: Mapping[str, ControllerRunner]
    elected: asyncio.Event | None


class AddedCluster:
    """It is its runners' `Supervisor`, with tasks and metrics that go when it is closed."""

    def __init__(self, name: str, client: Client, timeout: float, home: Home) -> None:
        self.settings: ManagerSettings = home.spec
        self.metrics = Metrics()
        self.host = TaskHost(f"the cluster {name!r}", (KubernetesError,))
        self.threads = ThreadCalls(home.supervisor.threads)
        self.other_clusters: Collection[str] = (HOME,)
        self.fence = home.supervisor.fence
        self.shards: HeldShards | None = None
        self.cluster = Cluster(client, home.spec, self.metrics, name)
        self.controllers: dict[str, ControllerRunner] = {}
        self._name = name
        self._timeout = timeout
        self._home = home
        self._availability = Availability(name, self.fence)
        self._stack = AsyncExitStack()
        self._opening_or_closing = asyncio.Lock()

    def enqueue(self, controller: str, key: str, who: str) -> None:
        self._home.supervisor.enqueue(controller, key, who)

    async def open(self) -> None:
        """Waits for no request, so it works while the cluster is down."""
        async with self._opening_or_closing:
            await self._stack.enter_async_context(self.cluster)
            await self._stack.enter_async_context(self.host)
            self._home.cluster.is_one_of_several = True
            self._show_metrics()
            self.host.spawn(self.cluster.wait, "the informers")
            probe = partial(
                self._availability.probe, unthrottled(self.cluster.client), self._timeout
            )
            self._stop_probing = self.host.spawn(probe, "the probe")
            for runner in self._home.controllers.values():
                link = runner.link_to(self.cluster, self)
                self._stack.callback(runner.unlink, self._name)
                self.host.spawn(partial(self._serve_home, runner, link), link.services.title)
            for name, added in self._home.spec.controllers.items():
                if not added.runs_at_home:
                    runner = self.controllers[name] = ControllerRunner(added, self, self.cluster)
                    link = runner.link_to(self._home.cluster, self)
                    self.host.spawn(partial(self._start, runner, link), runner.title)
            self._stack.push_async_callback(self._stop)

    def _show_metrics(self) -> None:
        shown, availability = self._home.supervisor.metrics, self._availability
        shown.registry.clusters[self._name] = self.metrics.registry
        shown.available.labels(self._name).set_function(lambda: availability.problem is None)
        self._stack.callback(shown.registry.clusters.pop, self._name)
        self._stack.callback(shown.available.remove, self._name)

    async def _serve_home(self, runner: ControllerRunner, link: Link) -> None:
        await runner.start_has_ended.wait()
        await runner.follow_link(link, self._availability)

    async def _start(self, runner: ControllerRunner, link: Link) -> None:
        if (elected := self._home.elected) is not None:
            await elected.wait()
        always = Availability(self._home.cluster.name, self.fence)
        always.begin()
        self.host.spawn(partial(runner.follow_link, link, always), link.services.title)
        await link.has_been_admitted.wait()
        await runner.start(is_taking_over=elected is not None)

    async def _stop(self) -> None:
        self._stop_probing()
        is_well = self._availability.problem is None and self._home.supervisor.host.failure is None
        seconds = self.settings.shutdown_timeout if is_well else 0
        # A reconcile that ignores its cancellation is left behind, and its writes are refused.
        with anyio.move_on_after(seconds + 1):
            async with anyio.create_task_group() as group:
                group.start_soon(self._availability.end, seconds)
                if is_well:
                    await stop_all([*self.controllers.values()], seconds, self.host)

    async def close(self) -> None:
        """Lets the reconciles that use the cluster finish, unless it is unavailable."""
        with anyio.CancelScope(shield=True):
            async with self._opening_or_closing:
                await self._stack.aclose()

    def problems(self) -> list[str]:
        found = [*filter(None, [self._availability.problem])] or self.cluster.problems()
        if (error := self.host.failure) is not None:
            found = [f"stopped by {type(error).__name__}; see the log"]
        return [f"the cluster {self._name}: {problem}" for problem in found]
