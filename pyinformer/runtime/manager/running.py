"""One run of a manager: what starts in which order, and stops in the reverse."""

import asyncio
import logging
import ssl
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import anyio
import msgspec
from aiohttp import web

from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer.cache import InformerStopped, SharedInformerFactory, SyncTimeout
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client
from pyinformer.client.discovery import kind_named
from pyinformer.runtime.cluster.cluster import SharedCaches
from pyinformer.runtime.controller.queue import Cause
from pyinformer.runtime.controller.runners import Provisions, Runner
from pyinformer.runtime.controller.tasks import TaskRunner
from pyinformer.runtime.controller.worker_loop import ControllerRunner
from pyinformer.runtime.manager import lifespan
from pyinformer.runtime.manager.election import Candidate, LeaderElection
from pyinformer.runtime.manager.spec import Blueprint
from pyinformer.runtime.observe import routes as pages
from pyinformer.runtime.observe.explain import explain
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.serving import Serving, listening
from pyinformer.runtime.webhooks import review
from pyinformer.runtime.webhooks.certificate import ServingCertificate

log = logging.getLogger("pyinformer.runtime")


class Run:
    def __init__(self, blueprint: Blueprint, metrics: Metrics, stack: AsyncExitStack) -> None:
        self._blueprint = blueprint
        self._metrics = metrics
        self._stack = stack
        self.host = TaskHost(f"the manager {blueprint.name!r}")
        self.addresses: dict[str, str] = {}
        self._side = SideLoop()
        self._stalls = StallMonitor(metrics, blueprint.stall_limit)
        self._candidate: Candidate | None = None
        self._controllers: dict[str, ControllerRunner] = {}
        self._runners: list[Runner] = []
        self._phase: str | None = "starting"
        self._is_open = asyncio.Event()
        self._elected = asyncio.Event()

    async def open(
        self, client: Client | None, election: LeaderElection | None, serving: Serving
    ) -> None:
        blueprint, enter = self._blueprint, self._stack.enter_async_context
        self._stack.callback(self._is_open.set)
        if client is None:
            client = await enter(Client.connect(user_agent=blueprint.name))
        client = self._client = client._supervised(self._metrics.note_request)
        await enter(self._side)
        # Probes are answered from the start, however long a lifespan takes to open.
        registry = self._metrics.registry
        health = pages.health_routes(self.health_problems, self.problems, registry)
        await self._listen("health", serving.health, health)
        await self._listen("trace", serving.trace, pages.trace_routes(self.explain))
        factory = await enter(SharedInformerFactory(client, gc_freeze=blueprint.gc_freeze))
        self._caches = SharedCaches(factory, blueprint.filters, blueprint.namespace)
        state = await enter(
            lifespan.opened(blueprint.lifespans, client, blueprint.shutdown_timeout)
        )
        certificate = await self._serve_webhooks(serving, client)
        if election is not None:
            own = await enter(self._side.entered(client._on_this_loop(asyncio.get_running_loop())))
            self._candidate = Candidate(own, election, blueprint.dns_name, self._stalls)
            self._metrics.leading.labels(self._candidate.name).set_function(lambda: self.is_leader)
            self._stack.push_async_callback(self._release, self._candidate)
        await enter(self.host)
        self.host.spawn(lambda: self._side.run(self._stalls.run()), "the stall monitor")
        self.host.spawn(factory._host.wait, "the informers")
        self.host.spawn(state.wait, "the lifespans")
        if certificate is not None:
            self.host.spawn(certificate.follow, "following the certificate")
        self._add_runners(client)
        if self._candidate is not None:
            self.host.spawn(partial(self._lead, self._candidate), "leading")
        self.host.spawn(self._start_runners, "starting the controllers")
        self._stack.push_async_callback(self._wind_down)
        self._phase = None
        self._is_open.set()

    async def _listen(
        self,
        what: str,
        address: str | None,
        routes: list[web.RouteDef],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        if address is not None:
            server = listening(what, address, routes, self._blueprint.shutdown_timeout, tls)
            if what == "health":
                server = self._side.entered(server)
            self.addresses[what] = await self._stack.enter_async_context(server)
            log.info("serving %s on %s", what, self.addresses[what])

    async def _serve_webhooks(self, serving: Serving, client: Client) -> ServingCertificate | None:
        webhooks = self._blueprint.webhooks.values()
        if serving.webhooks is None or serving.certificates is None:
            if webhooks:
                log.warning("webhooks are not served: no address and certificate were given")
            return None
        certificate = await asyncio.to_thread(ServingCertificate, serving.certificates)
        own = client.derive()
        routes = [review.route(webhook, own, self._metrics) for webhook in webhooks]
        await self._listen("webhooks", serving.webhooks, routes, certificate.tls)
        return certificate

    def _add_runners(self, client: Client) -> None:
        blueprint, metrics = self._blueprint, self._metrics
        provisions = Provisions(
            blueprint.name,
            self.host,
            self._caches,
            metrics,
            blueprint.clock,
            blueprint.resync,
            blueprint.hold_timeout,
            self.enqueue,
            blueprint.around,
        )
        fence = self._candidate.fence if self._candidate else None

        def fenced(own: Client | None) -> Client:
            return (own or client.derive())._supervised(metrics.note_request, fence)

        for name, (controller, own) in blueprint.controllers.items():
            self._controllers[name] = ControllerRunner(controller, fenced(own), provisions)
        tasks = [
            TaskRunner(task, fenced(own), provisions) for task, own in blueprint.tasks.values()
        ]
        self._runners = [*self._controllers.values(), *tasks]

    async def _lead(self, candidate: Candidate) -> None:
        """Losing the Lease raises here, which cancels all the work at once."""
        await self._side.run(self._campaign(candidate, asyncio.get_running_loop()))

    async def _campaign(self, candidate: Candidate, home: asyncio.AbstractEventLoop) -> None:
        """It runs on the side loop, so renewals begin even if `home` is blocked just then."""
        await candidate.acquire()
        home.call_soon_threadsafe(self._elected.set)
        await candidate.hold()

    async def _start_runners(self) -> None:
        if self._candidate is not None:
            await self._elected.wait()
        for runner in self._runners:
            start = partial(runner.start, taking_over=self._candidate is not None)
            self.host.spawn(start, f"the start of {runner.title}")

    async def _wind_down(self) -> None:
        self._phase = "shutting down"
        for runner in self._runners:
            runner.stop()
        seconds = self._blueprint.shutdown_timeout
        with anyio.move_on_after(seconds, shield=True) as patience:
            for runner in self._runners:
                if not self._failures():  # After one, there is no one left to wait for.
                    await runner.finish()
        if patience.cancelled_caught:
            log.warning("cancelling work that took over %g s to finish", seconds)

    async def _release(self, candidate: Candidate) -> None:
        with anyio.CancelScope(shield=True):
            await self._side.run(candidate.release())

    @property
    def is_leader(self) -> bool:
        if self._candidate is not None:
            return self._candidate.is_leading and not self._failures()
        return self._phase is None and not self._failures()

    def enqueue(self, controller: str, key: str, who: str) -> None:
        self._blueprint.check_controller(controller)
        if self.is_leader and controller in self._controllers:
            self._controllers[controller].queue.trigger(key, Cause(f"enqueued by {who}"))

    async def explain(self, word: str, name: str, namespace: str | None) -> list[dict[str, Any]]:
        if not (traces := [runner.trace for runner in self._controllers.values()]):
            return []
        # A controller's own kind needs no server, which may be the very thing that is wrong.
        kind = next((t.kind for t in traces if t.kind.kind.lower() == word.lower()), None)
        kind = kind or kind_named(word.lower(), await self._client.discover())
        return [msgspec.to_builtins(each) for each in explain(traces, kind, namespace, name)]

    def _failures(self) -> list[str]:
        error = self.host._failure
        return [] if error is None else [f"stopped by {type(error).__name__}; see the log"]

    def health_problems(self) -> list[str]:
        """Unlike `problems`, it may be called from any thread."""
        return [*self._failures(), *filter(None, [self._stalls.problem])]

    def problems(self) -> list[str]:
        if self._phase is not None:
            return [self._phase]
        found = [informer.problem for informer in self._caches.declared.values()]
        found.append(self._candidate.problem if self._candidate else None)
        return [*self._failures(), *filter(None, found)]

    async def wait_for_sync(self, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout) as limit:
                await self._is_open.wait()
                if self._phase is None and await self._has_synced() and not self._failures():
                    return
                if self._failures():
                    await self.host.wait()
                raise InformerStopped(f"the manager {self._blueprint.name!r} has stopped")
        except TimeoutError:
            if not limit.expired():
                raise  # It is what one of the manager's tasks failed with.
            reasons = "; ".join(self.problems()) or "the handlers are catching up"
            raise SyncTimeout(f"not synced after {timeout:g} s: {reasons}") from None

    async def _has_synced(self) -> bool:
        if self._candidate is not None:
            informers = list(self._caches.declared.values())
            await wait_for_all(informers, None)
            return all(informer.has_synced for informer in informers)
        for runner in self._runners:
            await runner.start_is_over.wait()
        return all(runner.has_started for runner in self._runners)
