"""What an added cluster has beyond its runner: a probe, metrics, and the links from home."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import anyio

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.client import Client, KubernetesError
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.gates import Both
from pyinformer.runtime.controller.background.tasks import Enqueue
from pyinformer.runtime.controller.loop.runner import link_to
from pyinformer.runtime.controller.runner import stop_all
from pyinformer.runtime.manager.availability import Availability
from pyinformer.runtime.manager.cluster_runner import ClusterRunner
from pyinformer.runtime.manager.leadership import Leadership
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.metrics import Metrics


class AddedCluster:
    """Its tasks and its metrics go when it is closed."""

    def __init__(self, name: str, spec: ManagerSpec, home: ClusterRunner) -> None:
        client, self._timeout = spec.clusters[name]
        host = TaskHost(f"the cluster {name!r}", (KubernetesError,))
        self.cluster = Cluster(
            name, client, spec, Metrics(), host, ThreadCalls(home.cluster.threads)
        )
        self.runner = ClusterRunner(spec, self.cluster)
        self._home = home
        self._availability = Availability(name)
        self._stack = AsyncExitStack()
        self._opening_or_closing = asyncio.Lock()

    async def open(self, leadership: Leadership, enqueue: Enqueue) -> None:
        """Waits for no request, so it works while the cluster is down."""
        cluster, home = self.cluster, self._home
        async with self._opening_or_closing:
            await self._stack.enter_async_context(cluster)
            await self._stack.enter_async_context(cluster.host)
            home.cluster.owners.is_needed = True
            self._show_metrics()
            self._stack.callback(self.runner.start(leadership, enqueue, home.cluster))
            client = Client.over(cluster.client.transport.unthrottled())
            probe = partial(self._availability.probe, client, self._timeout)
            self._stop_probing = cluster.host.spawn(probe, "the probe")
            gate = Both(leadership.keys, self._availability)
            for runner in home.controllers.values():
                self.runner.follow(runner, link_to(cluster, gate, runner.controller))
            self._stack.push_async_callback(self._stop)

    def _show_metrics(self) -> None:
        shown, availability = self._home.cluster.metrics, self._availability
        shown.registry.clusters[self.cluster.name] = self.cluster.metrics.registry
        shown.available.labels(self.cluster.name).set_function(lambda: availability.problem is None)
        self._stack.callback(shown.registry.clusters.pop, self.cluster.name)
        self._stack.callback(shown.available.remove, self.cluster.name)

    async def _stop(self) -> None:
        self._stop_probing()
        is_well = self._availability.problem is None and self._home.cluster.host.failure is None
        seconds = self.cluster.settings.shutdown_timeout if is_well else 0
        # A reconcile that ignores its cancellation is left behind, and its writes are refused.
        with anyio.move_on_after(seconds + 1):
            async with anyio.create_task_group() as group:
                group.start_soon(self._availability.end, seconds)
                if is_well:
                    await stop_all(self.runner.runners, seconds, self.cluster.host)

    async def close(self) -> None:
        """Lets the reconciles that use the cluster finish, unless it is unavailable."""
        with anyio.CancelScope(shield=True):
            async with self._opening_or_closing:
                await self._stack.aclose()

    def problems(self) -> list[str]:
        found = [*filter(None, [self._availability.problem])] or self.cluster.problems()
        if (error := self.cluster.host.failure) is not None:
            found = [f"stopped by {type(error).__name__}; see the log"]
        return [f"the cluster {self.cluster.name}: {problem}" for problem in found]
