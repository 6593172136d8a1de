"""A manager while it runs: what starts in which order. Everything stops in the reverse order."""

import asyncio
import logging
import ssl
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ALL_CALLS, ThreadCalls, end_process, track_thread_calls
from pyinformer.cache import InformerStopped, SyncTimeout
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client, KubernetesError
from pyinformer.client.discovery import kind_named
from pyinformer.runtime.cluster.caches import Caches, ManagerCaches
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.controller.runner import stop_all
from pyinformer.runtime.manager import lifespan
from pyinformer.runtime.manager.added_clusters import AddedCluster
from pyinformer.runtime.manager.cluster_runner import ClusterRunner
from pyinformer.runtime.manager.election import LeaderElection, LeaderElector
from pyinformer.runtime.manager.leadership import Elected, Leadership
from pyinformer.runtime.manager.sharding.member import Member
from pyinformer.runtime.manager.sharding.replica import Replica
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.observe.explain import explain
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.observe.trace import Cause
from pyinformer.runtime.serving import Serving, ServingCertificate
from pyinformer.runtime.settings import HOME

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger("pyinformer.runtime")


class RunningManager:
    """`open` starts everything, and leaving `stack` stops it."""

    def __init__(self, spec: ManagerSpec, metrics: Metrics, stack: AsyncExitStack) -> None:
        self.metrics = metrics
        self.host = TaskHost(f"the manager {spec.name!r}", (KubernetesError,))
        self.threads = ThreadCalls(ALL_CALLS)
        self.leadership = Leadership()
        self.caches: Caches | None = None
        self.addresses: dict[str, str] = {}
        self._spec = spec
        self._stack = stack
        self._side_loop = SideLoop()
        self._stalls = StallMonitor(metrics, spec.stall_limit)
        self._clusters: dict[str, ClusterRunner] = {}
        """The runner of each cluster that is open, home included."""
        self._added: dict[str, AddedCluster] = {}
        self._webhook_problem: str | None = None
        self._phase: str | None = "starting"
        """What /readyz shows while the manager starts or stops. It is None in between."""
        self._open_has_ended = asyncio.Event()

    async def open(
        self, client: Client | None, election: LeaderElection | Sharding | None, serving: Serving
    ) -> None:
        spec, enter = self._spec, self._stack.enter_async_context
        self._stack.callback(self._open_has_ended.set)
        track_thread_calls()
        if client is None:
            client = await enter(Client.connect(user_agent=spec.name))
        cluster = self._cluster = Cluster(HOME, client, spec, self.metrics, self.host, self.threads)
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
        self.host.spawn(state.wait, "the lifespans")
        if certificate is not None:
            self.host.spawn(certificate.follow, "following the certificate")
        self._clusters[HOME] = ClusterRunner(spec, cluster)
        self._stack.callback(self._clusters[HOME].start(self.leadership, self.enqueue))
        declared = {kind: informer for (kind, _), informer in cluster.informers.items()}
        informers = {**declared, **cluster.informers_for(spec.reads)}
        self.caches = ManagerCaches(f"the manager {spec.name!r}", informers, cluster.partial_kinds)
        self.leadership.start(self.host)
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
        added = self._added[name] = AddedCluster(name, self._spec, self._clusters[HOME])
        self._clusters[name] = added.runner
        await added.open(self.leadership, self.enqueue)

    async def close_cluster(self, name: str) -> None:
        if (added := self._added.get(name)) is not None:
            try:
                await added.close()
                # The cluster may be added again, and its keys must not be worked on twice.
                await added.cluster.threads.wait(unless=lambda: self._phase or self.host.failure)
            finally:
                self._added.pop(name, None)
                self._clusters.pop(name, None)

    def note_cluster_removed(self, name: str) -> None:
        for runner in self._clusters[HOME].controllers.values() if self._clusters else ():
            runner.note_cluster_removed(name)

    async def _cancel_clusters_with_the_rest(self) -> None:
        """Losing the Lease must end their work at once too."""
        try:
            await anyio.sleep_forever()
        finally:
            for added in self._added.values():
                added.cluster.host.cancel()

    async def _listen(
        self,
        what: str,
        address: str | None,
        served: "list[web.RouteDef]",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        from pyinformer.runtime.listening import listening

        if address is not None:
            server = listening(what, address, served, self._spec.shutdown_timeout, tls)
            if what == "health":
                server = self._side_loop.entered(server)
            self.addresses[what] = await self._stack.enter_async_context(server)
            log.info("serving %s on %s", what, self.addresses[what])

    async def _serve_health_and_trace(self, serving: Serving) -> None:
        """The servers are imported only for a manager that opens a port."""
        if not (serving.health or serving.metrics or serving.trace):
            return
        from pyinformer.runtime.observe import routes

        home = asyncio.get_running_loop()
        health = routes.health_routes(
            home, self.health_problems, self._home_problems, notes=self._notes
        )
        metrics = routes.metrics_route(self.metrics.registry)
        if serving.metrics is None:
            health.append(metrics)
        await self._listen("health", serving.health, health)
        if serving.metrics is not None:
            await self._serve_metrics(serving.metrics, serving.metrics_certificates, metrics)
        await self._listen("trace", serving.trace, [routes.trace_route(home, self.explain)])

    async def _side_client(self) -> Client:
        """A client with the manager's identity and connections of its own, for the side loop."""
        borrowed = self._cluster.client.transport.borrowed(asyncio.get_running_loop())
        return Client.over(await self._stack.enter_async_context(self._side_loop.entered(borrowed)))

    async def _serve_metrics(
        self, address: str, certificates: Path | None, route: "web.RouteDef"
    ) -> None:
        """The port is on the side loop, so a blocked loop can still be scraped."""
        from pyinformer.runtime.https.port import metrics_port

        port = self._side_loop.entered(
            metrics_port(address, certificates, route, await self._side_client())
        )
        self.addresses["metrics"] = await self._stack.enter_async_context(port)
        log.info("serving metrics on %s", self.addresses["metrics"])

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
        from pyinformer.runtime.webhooks.routes import webhook_routes

        files = serving.certificates / "tls.crt", serving.certificates / "tls.key"
        certificate = await in_own_thread(ServingCertificate, *files)
        client = self._cluster.client.derive()
        served = webhook_routes(spec.webhooks.values(), converter, client, self.metrics)
        await self._listen("webhooks", serving.webhooks, served, certificate.tls)
        return certificate

    async def _prepare_election(self, election: LeaderElection | Sharding) -> None:
        spec, side_loop = self._spec, self._side_loop
        client = await self._side_client()
        elector: LeaderElector
        leadership: Elected
        if isinstance(election, Sharding):
            elector = Member(client, election, spec.dns_name, self._stalls)
            leadership = Replica(election, elector, side_loop, spec, self._cluster)
        else:
            elector = LeaderElector(client, election, spec.dns_name, self._stalls)
            leadership = Elected(elector, side_loop)
        self.leadership = leadership
        self.metrics.leading.labels(elector.name).set_function(lambda: self.is_leader)
        self._stack.push_async_callback(leadership.release, self.threads)
        if not isinstance(election, Sharding):  # A replica joins only once it has synced.
            await leadership.try_before_any_list()

    async def _wait_for_threads(self) -> None:
        """Calls in threads cannot be cancelled, and they still need the Lease and the lifespans."""
        is_lost = self.leadership.is_lost
        if self.threads and not is_lost():
            log.warning("waiting for %d calls that still run in threads", len(self.threads))
            with anyio.CancelScope(shield=True):
                await self.threads.wait(unless=is_lost)
        if self.threads and is_lost():
            reason = f"the Lease is lost while {len(self.threads)} calls still run in threads"
            log.error("%s; only the end of the process stops them", reason)
            if (end := end_process.get()) is not None:
                end(reason)

    async def _stop_runners(self) -> None:
        self._phase = "shutting down"
        self.leadership.stop()
        # The added clusters stay until the reconciles at home, which may use them, have finished.
        runners = [runner for each in self._clusters.values() for runner in each.runners]
        await stop_all(runners, self._spec.shutdown_timeout, self.host)
        self.host.cancel()
        async with AsyncExitStack() as closing:
            for name in self._added:
                closing.push_async_callback(self.close_cluster, name)

    @property
    def is_leader(self) -> bool:
        return self.leadership.is_leading and not self._failures()

    def enqueue(self, controller: str, key: str, who: str) -> None:
        self._spec.check_controller(controller)
        if self.leadership.keys.permit_for(key) is None:
            self.leadership.note_refused(key, who)
            return
        for cluster in self._clusters.values():
            if (runner := cluster.controllers.get(controller)) is not None:
                runner.loop.queue.trigger(key, Cause(f"enqueued by {who}"))

    async def explain(
        self, word: str, name: str, namespace: str | None, cluster: str
    ) -> list[dict[str, Any]]:
        """`word` is a kind, written as for kubectl."""
        if self._phase == "starting":
            return []
        clusters = {each: runner.cluster for each, runner in self._clusters.items()}
        if cluster not in clusters:
            raise ValueError(f"there is no cluster {cluster!r}; there are: {', '.join(clusters)}")
        if not (traces := [trace for each in clusters.values() for trace in each.traces.values()]):
            return []
        # A controller's own kind needs no discovery, since the server may be what is wrong.
        own = (t.kind for t in traces if t.kind and t.kind.kind.lower() == word.lower())
        client = clusters[cluster].client
        kind = next(own, None) or kind_named(word.lower(), await client.discover())
        found = explain(traces, kind, namespace, name, cluster)
        self.leadership.check_is_the_one_to_ask(found, kind, namespace, name)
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
        others = *self.leadership.problems(), *filter(None, [self._webhook_problem])
        return [*self._failures(), *self._cluster.problems(), *others]

    def _notes(self) -> list[str]:
        return [*self.leadership.notes(), *self._added_problems()]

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
        if not self.leadership.may_stand_by:
            for runner in (runners := self._clusters[HOME].runners):
                await runner.start_has_ended.wait()
            if not all(runner.has_started for runner in runners):
                return False
        informers = list(self._cluster.informers.values())
        await wait_for_all(informers, None)
        return all(informer.has_synced for informer in informers)
