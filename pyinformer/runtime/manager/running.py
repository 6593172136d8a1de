"""A manager while it runs: what starts in which order. Everything stops in the reverse order."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import anyio
import msgspec
from aiohttp import web

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.race import cancel_and_wait
from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ALL_CALLS, ThreadCalls, end_process, track_thread_calls
from pyinformer.cache import InformerStopped, SyncTimeout
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client, KubernetesError
from pyinformer.client.discovery import kind_named
from pyinformer.client.internal import on_this_loop
from pyinformer.runtime.cluster.caches import Caches, ManagerCaches
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.controller.runners import ControllerRunner, Runner, TaskRunner, stop_all
from pyinformer.runtime.manager import lifespan
from pyinformer.runtime.manager.added_cluster import AddedCluster, Home
from pyinformer.runtime.manager.election import LeaderElection, LeaderElector
from pyinformer.runtime.manager.sharding.member import Member
from pyinformer.runtime.manager.sharding.replica import Replica
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe import routes
from pyinformer.runtime.observe.explain import explain
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.observe.trace import Cause
from pyinformer.runtime.serving import Serving, ServingCertificate, listening
from pyinformer.runtime.settings import HOME, ManagerSettings
from pyinformer.runtime.webhooks.routes import webhook_routes

log = logging.getLogger("pyinformer.runtime")


class RunningManager:
    """`open` starts everything, and leaving `stack` stops it. It is the runners' `Supervisor`."""

    def __init__(self, spec: ManagerSpec, metrics: Metrics, stack: AsyncExitStack) -> None:
        self.settings: ManagerSettings = spec
        self.metrics = metrics
        self.host = TaskHost(f"the manager {spec.name!r}", (KubernetesError,))
        self.threads = ThreadCalls(ALL_CALLS)
        self.other_clusters: Collection[str] = spec.clusters
        self.fence: Callable[[], None] | None = None
        self.shards: HeldShards | None = None
        self.caches: Caches | None = None
        self.addresses: dict[str, str] = {}
        self._spec = spec
        self._stack = stack
        self._side_loop = SideLoop()
        self._stalls = StallMonitor(metrics, spec.stall_limit)
        self._elector: LeaderElector | None = None
        self._leading: asyncio.Task[None] | None = None
        self._replica: Replica | None = None
        self._controllers: dict[str, ControllerRunner] = {}
        self._added: dict[str, AddedCluster] = {}
        self._has_missed_a_key = False
        self._webhook_problem: str | None = None
        self._runners: list[Runner] = []
        self._phase: str | None = "starting"
        """What /readyz shows while the manager starts or stops. It is None in between."""
        self._open_has_ended = asyncio.Event()
        self._elected = asyncio.Event()

    async def open(
        self, client: Client | None, election: LeaderElection | Sharding | None, serving: Serving
    ) -> None:
        spec, enter = self._spec, self._stack.enter_async_context
        self._stack.callback(self._open_has_ended.set)
        track_thread_calls()
        if client is None:
            client = await enter(Client.connect(user_agent=spec.name))
        cluster = self._cluster = Cluster(client, spec, self.metrics)
        await enter(self._side_loop)
        # Probes are answered from the start, however long a lifespan takes to open.
        await self._serve_health_and_trace(serving)
        await enter(cluster)
        state = await enter(lifespan.opened(spec.lifespans, cluster.client, spec.shutdown_timeout))
        certificate = await self._serve_webhooks(serving)
        if election is not None:
            await self._prepare_election(election)
        self._stack.push_async_callback(self._wait_for_threads)
        await enter(self.host)
        self.host.spawn(lambda: self._side_loop.run(self._stalls.run()), "the stall monitor")
        self.host.spawn(cluster.wait, "the informers")
        self.host.spawn(state.wait, "the lifespans")
        if certificate is not None:
            self.host.spawn(certificate.follow, "following the certificate")
        for name, added in spec.controllers.items():
            if added.runs_at_home:
                self._controllers[name] = ControllerRunner(added, self, cluster)
        tasks = [TaskRunner(added, self, cluster) for added in spec.tasks.values()]
        self._runners = [*self._controllers.values(), *tasks]
        declared = {kind: informer for (kind, _), informer in cluster.informers.items()}
        informers = {**declared, **cluster.informers_for(spec.reads)}
        self.caches = ManagerCaches(f"the manager {spec.name!r}", informers, cluster.partial_kinds)
        if self._elector is not None:
            # The Lease is renewed outside the host, since threads can outlast all of its tasks.
            self._leading = asyncio.create_task(self._lead(self._elector), name="leading")
            self.host.spawn(partial(asyncio.shield, self._leading), "leading")
        if self._replica is not None:
            self.host.spawn(self._replica.rebalancer.informer.run, "following the Leases")
            self.host.spawn(self._replica.rebalancer.run, "rebalancing the shards")
            self.host.spawn(self._replica.announce_when_synced, "waiting for the caches")
        for runner in self._runners:
            self.host.spawn(partial(self._start, runner), f"the start of {runner.title}")
        self.host.spawn(self._cancel_clusters_with_the_rest, "the added clusters")
        self._stack.push_async_callback(self._stop_runners)
        self._phase = None
        for name in list(spec.clusters):
            await self.open_cluster(name)
        self._open_has_ended.set()

    async def open_cluster(self, name: str) -> None:
        """Does nothing while the manager starts or stops, since `open` takes up every cluster."""
        if self._phase is not None or name in self._added or name not in self._spec.clusters:
            return
        if self._replica is not None:
            raise ValueError("a sharded manager cannot have added clusters")
        elected = None if self._elector is None else self._elected
        home = Home(self._spec, self, self._cluster, self._controllers, elected)
        self._added[name] = AddedCluster(name, *self._spec.clusters[name], home)
        await self._added[name].open()

    async def close_cluster(self, name: str) -> None:
        if (added := self._added.get(name)) is not None:
            try:
                await added.close()
                # The cluster may be added again, and its keys must not be worked on twice.
                await added.threads.wait(unless=lambda: self._phase or self.host.failure)
            finally:
                self._added.pop(name, None)

    def note_cluster_removed(self, name: str) -> None:
        """A clean-up that has been waiting for the cluster can finish now."""
        for runner in self._controllers.values():
            runner.note_cluster_change(f"the cluster {name} was removed")

    async def _cancel_clusters_with_the_rest(self) -> None:
        """Losing the Lease must end their work at once too."""
        try:
            await anyio.sleep_forever()
        finally:
            for added in self._added.values():
                added.host.cancel()

    async def _listen(
        self,
        what: str,
        address: str | None,
        served: list[web.RouteDef],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        if address is not None:
            server = listening(what, address, served, self._spec.shutdown_timeout, tls)
            if what == "health":
                server = self._side_loop.entered(server)
            self.addresses[what] = await self._stack.enter_async_context(server)
            log.info("serving %s on %s", what, self.addresses[what])

    async def _serve_health_and_trace(self, serving: Serving) -> None:
        home = asyncio.get_running_loop()
        health = routes.health_routes(
            home, self.health_problems, self._home_problems, notes=self._notes
        )
        metrics = routes.metrics_route(self.metrics.registry)
        await self._listen("health", serving.health, [*health, metrics])
        await self._listen("trace", serving.trace, [routes.trace_route(home, self.explain)])

    async def _serve_webhooks(self, serving: Serving) -> ServingCertificate | None:
        spec = self._spec
        converter = spec.converter() if spec.conversions else None
        if serving.webhooks is None or serving.certificates is None:
            if spec.serves_webhooks:
                self._webhook_problem = (
                    "its webhooks are not served; pass --webhook-certificates, or "
                    "Serving(webhooks=, certificates=)"
                )
                log.warning("the manager is not ready: %s", self._webhook_problem)
            return None
        files = serving.certificates / "tls.crt", serving.certificates / "tls.key"
        certificate = await in_own_thread(ServingCertificate, *files)
        client = self._cluster.client.derive()
        served = webhook_routes(spec.webhooks.values(), converter, client, self.metrics)
        await self._listen("webhooks", serving.webhooks, served, certificate.tls)
        return certificate

    async def _prepare_election(self, election: LeaderElection | Sharding) -> None:
        borrowed = on_this_loop(self._cluster.client, asyncio.get_running_loop())
        client = await self._stack.enter_async_context(self._side_loop.entered(borrowed))
        spec = self._spec
        elector: LeaderElector
        if isinstance(election, Sharding):
            elector = Member(client, election, spec.dns_name, self._stalls)
            self._replica = Replica(
                election, elector, spec, self._cluster, self.metrics, self._elected
            )
            self.shards = self._replica.shards
        else:
            elector = LeaderElector(client, election, spec.dns_name, self._stalls)
        self._elector, self.fence = elector, elector.fence
        self.metrics.leading.labels(elector.name).set_function(lambda: self.is_leader)
        self._stack.push_async_callback(self._release, elector)

    async def _lead(self, elector: LeaderElector) -> None:
        """Losing the Lease raises here, which cancels all the work at once."""
        home = asyncio.get_running_loop()

        async def campaign() -> None:
            # Both steps run on the side loop, so renewals begin even if `home` is blocked.
            await elector.acquire()
            if self._replica is None:
                home.call_soon_threadsafe(self._elected.set)
            await elector.hold()

        if self._replica is not None:
            await self._replica.wait_until_it_may_join()
        await self._side_loop.run(campaign())

    async def _wait_for_threads(self) -> None:
        """Calls in threads cannot be cancelled, and they still need the Lease and the lifespans."""
        leading = self._leading
        if self.threads and not (leading and leading.done()):
            log.warning("waiting for %d calls that still run in threads", len(self.threads))
            with anyio.CancelScope(shield=True):
                await self.threads.wait(unless=lambda: leading and leading.done())
        if self.threads and leading is not None and leading.done():
            reason = f"the Lease is lost while {len(self.threads)} calls still run in threads"
            log.error("%s; only the end of the process stops them", reason)
            if (end := end_process.get()) is not None:
                end(reason)

    async def _release(self, elector: LeaderElector) -> None:
        with anyio.CancelScope(shield=True):
            await cancel_and_wait([*filter(None, [self._leading])])
            if not self.threads:
                await self._side_loop.run(elector.release())

    async def _start(self, runner: Runner) -> None:
        """A sharded runner starts at once, and catches up for each shard that it gains."""
        needs_lease = self._elector is not None and not runner.is_sharded
        if needs_lease:
            await self._elected.wait()
        await runner.start(is_taking_over=needs_lease)

    async def _stop_runners(self) -> None:
        self._phase = "shutting down"
        if self._replica is not None:
            self._replica.rebalancer.is_stopping = True
        # The added clusters stay until the reconciles at home, which may use them, have finished.
        added = [runner for each in self._added.values() for runner in each.controllers.values()]
        await stop_all([*self._runners, *added], self._spec.shutdown_timeout, self.host)
        self.host.cancel()
        async with AsyncExitStack() as closing:
            for name in self._added:
                closing.push_async_callback(self.close_cluster, name)

    @property
    def is_leader(self) -> bool:
        if self._replica is not None and not self._elected.is_set():
            return False
        if self._elector is not None:
            return self._elector.is_leading and not self._failures()
        return self._phase is None and not self._failures()

    def enqueue(self, controller: str, key: str, who: str) -> None:
        self._spec.check_controller(controller)
        if self.shards is not None and self.shards.shard_of(key) not in self.shards.terms:
            level = logging.DEBUG if self._has_missed_a_key else logging.WARNING
            log.log(level, "%s cannot enqueue %r, which is in another replica's shard", who, key)
            self._has_missed_a_key = True
        elif self.shards is not None or self.is_leader:
            tables = self._controllers, *(each.controllers for each in self._added.values())
            for runner in filter(None, (table.get(controller) for table in tables)):
                runner.loop.queue.trigger(key, Cause(f"enqueued by {who}"))

    async def explain(
        self, word: str, name: str, namespace: str | None, cluster: str
    ) -> list[dict[str, Any]]:
        """`word` is a kind, written as for kubectl."""
        if self._phase == "starting":
            return []
        clusters = {HOME: self._cluster} | {n: each.cluster for n, each in self._added.items()}
        if cluster not in clusters:
            raise ValueError(f"there is no cluster {cluster!r}; there are: {', '.join(clusters)}")
        if not (traces := [trace for each in clusters.values() for trace in each.traces.values()]):
            return []
        # A controller's own kind needs no discovery, since the server may be what is wrong.
        own = (t.kind for t in traces if t.kind and t.kind.kind.lower() == word.lower())
        client = clusters[cluster].client
        kind = next(own, None) or kind_named(word.lower(), await client.discover())
        found = explain(traces, kind, namespace, name, cluster)
        if self._replica is not None:
            self._replica.check_is_the_one_to_ask(found, kind, namespace, name)
        return [msgspec.to_builtins(each) for each in found]

    def _failures(self) -> list[str]:
        error = self.host.failure
        return [] if error is None else [f"stopped by {type(error).__name__}; see the log"]

    def health_problems(self) -> list[str]:
        """What /healthz shows. Unlike `problems`, it may be called from any thread."""
        return [*self._failures(), *filter(None, [self._stalls.problem])]

    def problems(self) -> list[str]:
        """What /readyz shows."""
        return [*self._home_problems(), *self._added_problems()]

    def _added_problems(self) -> list[str]:
        """These do not fail /readyz, which would take the webhooks away from every cluster."""
        return [problem for added in self._added.values() for problem in added.problems()]

    def _home_problems(self) -> list[str]:
        if self._phase is not None:
            return [self._phase]
        lease = self._elector.problem if self._elector else None
        shards = self._replica.rebalancer.informer.problem if self._replica else None
        others = filter(None, [lease, shards, self._webhook_problem])
        return [*self._failures(), *self._cluster.problems(), *others]

    def _notes(self) -> list[str]:
        return self._added_problems() if self._replica is None else [self._replica.summary()]

    async def wait_for_sync(self, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout) as limit:
                await self._open_has_ended.wait()
                if self._phase is None and await self._has_synced() and not self._failures():
                    return
                if self._failures():
                    await self.host.wait()
                raise InformerStopped(f"the manager {self._spec.name!r} has stopped")
        except TimeoutError:
            if not limit.expired():
                raise  # One of the manager's tasks has failed with this error.
            reasons = "; ".join(self.problems()) or "the handlers are catching up"
            raise SyncTimeout(f"not synced after {timeout:g} s: {reasons}") from None

    async def _has_synced(self) -> bool:
        if self._elector is None:
            for runner in self._runners:
                await runner.start_has_ended.wait()
            if not all(runner.has_started for runner in self._runners):
                return False
        informers = list(self._cluster.informers.values())
        await wait_for_all(informers, None)
        return all(informer.has_synced for informer in informers)
