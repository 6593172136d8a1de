"""Starting and stopping one controller, or one background task."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import anyio

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import current_calls
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client
from pyinformer.client.internal import fenced
from pyinformer.runtime.cluster.availability import Availability
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.terms import Admitted
from pyinformer.runtime.controller import finalizers, triggers
from pyinformer.runtime.controller.context import Context, state_of
from pyinformer.runtime.controller.controller import Controller, spec_of
from pyinformer.runtime.controller.daemons import Daemon
from pyinformer.runtime.controller.own_objects import OwnObjects
from pyinformer.runtime.controller.selection import Selection
from pyinformer.runtime.controller.services import ControllerServices, Link, Supervisor
from pyinformer.runtime.controller.tasks import BackgroundTask, TaskContext, requirements_of
from pyinformer.runtime.controller.worker_loop import WorkerLoop
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.trace import Cause
from pyinformer.runtime.settings import HOME
from pyinformer.workqueue import Priority

log = logging.getLogger("pyinformer.runtime")


@dataclass(frozen=True)
class AddedController:
    """A controller with the arguments of its `manager.add`."""

    controller: Controller[Any]
    client: Client | None
    workers: int
    reserve_workers: int

    @property
    def runs_at_home(self) -> bool:
        return not spec_of(self.controller).options.get("each_cluster")


@dataclass(frozen=True)
class AddedTask:
    task: BackgroundTask
    client: Client | None


class Runner(ABC):
    def __init__(self, services: ControllerServices) -> None:
        self.title = services.title
        self.has_started = False
        self.is_sharded = services.gate is not None
        self.start_has_ended = asyncio.Event()
        self._services = services
        self._spawn = services.manager.host.spawn

    async def start(self, is_taking_over: bool) -> None:
        """`is_taking_over` means that another leader may have been at work until just now."""
        services = self._services
        try:
            await self._wait_for_informers()
            if is_taking_over:
                await services.cluster.catch_up_with_last_leader(services.informers)
            self._spawn(services.recorder.run, f"the Events of {self.title}")
            await self._spawn_work()
            self.has_started = True
        finally:
            self.start_has_ended.set()

    async def _wait_for_informers(self) -> None:
        await wait_for_all(list(self._services.informers.values()), None)

    @abstractmethod
    async def _spawn_work(self) -> None:
        """This is called once the informers have synced."""

    @abstractmethod
    def stop(self) -> None:
        """Lets no further work begin."""

    async def finish(self) -> None:
        """After `stop`, waits for the work that is under way, and for its Events."""
        await self._services.recorder.flush()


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


class ControllerRunner(Runner):
    def __init__(self, added: AddedController, manager: Supervisor, cluster: Cluster) -> None:
        controller = self._controller = added.controller
        name, spec = controller.name, spec_of(controller)
        source = spec.options.get("event_source")
        needs = spec.requirements
        client = added.client if cluster.name == HOME else None
        services = ControllerServices(
            manager, cluster, "controller", name, needs, client, source, manager.shards
        )
        super().__init__(services)
        self._workers = added.workers
        self._finalizer = spec.options.get("finalizer")
        self._store = services.caches[controller.kind]
        self._own = OwnObjects(controller.kind, services.informers[controller.kind])
        when, limits = spec.options.get("when"), manager.settings.filter_for(controller.kind)
        is_limited = limits.selector or limits.field_selector or manager.settings.namespace_selector
        self._selection: Selection | None = None
        if when is not None or (self._finalizer is not None and is_limited):
            self._selection = Selection(when, self._finalizer, services.gate, bool(is_limited))
        options = spec.options.copy()
        options["workers"] = added.workers
        self.loop = WorkerLoop(
            services,
            name,
            self._reconcile,
            controller.kind,
            options,
            reserve_workers=added.reserve_workers,
            own=self._own,
        )

    async def start_idle(self, timeout: float) -> None:
        """In place of `start`, brings the caches up to date, and starts no trigger or worker."""
        services = self._services
        await wait_for_all(list(services.informers.values()), timeout)
        await services.cluster.catch_up_with_last_leader(services.informers)
        self._spawn(services.recorder.run, f"the Events of {self.title}")

    async def _reconcile(self, key: str, ctx: Context) -> None:
        cached, selection, finalizer = self._own.get(key), self._selection, self._finalizer
        if selection is not None and finalizer is not None and key in selection.vanished:
            if cached is None:
                await finalizers.warn_if_left_behind(finalizer, selection.vanished[key], ctx)
            del selection.vanished[key]
        if cached is None:
            await self._controller.deleted(key, ctx)
        elif selection is not None and not selection.wants(cached):
            state_of(ctx).ended_because = "`when` does not select the object"
        else:
            obj = await finalizers.add_or_clean_up(finalizer, cached, ctx) if finalizer else cached
            if obj is not None:
                await self._controller.reconcile(obj, ctx)
            if selection is not None:
                selection.note_reconciled(cached)

    async def _spawn_work(self) -> None:
        # The handlers are added only now, so that no `Watch` reads an empty cache, and a standby
        # piles up no keys.
        services = self._services
        resync = services.manager.settings.resync
        own = None if self._selection is None else self._selection.accepts
        for watch in triggers.watches_of(self._controller, own):
            informer = services.informers[watch.kind]
            triggers.connect(watch, informer, services.caches, self.loop.queue, resync)
            resync = None  # Only the first watch, which is for the controller's own kind, resyncs.
        for group in services.groups:
            group.on_served_change.append(
                partial(self._reconcile_all, f"the kind {group} came or went")
            )
        await self._wait_for_informers()
        if services.gate is not None:
            cause = Cause("its shard came to this replica")
            add = partial(self.loop.queue.trigger, cause=cause, priority=Priority.LOW)
            self._spawn(partial(services.gate.run, self._store, add), f"the shards of {self.title}")
        self._spawn(self.loop.run, f"the workers of {self.title}")
        services.logger.info("started with %d workers", self._workers)

    def _reconcile_all(self, why: str) -> None:
        cause, keys = Cause(why), self._store.keys()
        for key in keys:
            self.loop.queue.trigger(key, cause)

    def link_to(self, cluster: Cluster, supervisor: Supervisor) -> Link:
        """Puts `cluster` into `ctx.clusters`. It is unavailable until `follow_link` runs."""
        spec, name = spec_of(self._controller), self._controller.name
        source = spec.options.get("event_source")
        services = ControllerServices(
            supervisor, cluster, "controller", name, spec.remote_requirements, None, source
        )
        self._services.links[cluster.name] = link = Link(services)
        return link

    def unlink(self, cluster: str) -> None:
        self._services.links.pop(cluster, None)

    async def follow_link(self, link: Link, availability: Availability) -> NoReturn:
        """Connects the remote watches, and admits the link for each of the cluster's terms."""
        theirs, name, term = link.services, link.services.cluster.name, None
        theirs.manager.host.spawn(theirs.recorder.run, f"the Events of {theirs.title}")
        await wait_for_all(list(theirs.informers.values()), None)
        await self._wait_for_informers()
        with ExitStack() as handlers:
            for watch in spec_of(self._controller).remote_watches:
                informer, caches = theirs.informers[watch.kind], self._services.caches
                handler = triggers.connect(watch, informer, caches, self.loop.queue, None, name)
                handlers.callback(informer.remove_handler, handler)
            while True:
                term = await availability.term_after(term)
                await theirs.cluster.catch_up_with_last_leader(
                    theirs.informers, availability.number
                )
                link.admitted = Admitted(term, fenced(theirs.client, term.fence))
                link.has_been_admitted.set()
                self.note_cluster_change(f"the cluster {name} became available")

    def note_cluster_change(self, what: str) -> None:
        if self._services.has_used_links:
            self._reconcile_all(what)

    def stop(self) -> None:
        self.loop.stop()

    async def finish(self) -> None:
        await self.loop.finish()
        await super().finish()
        for link in list(self._services.links.values()):
            if link.admitted is not None and not link.admitted.term.is_ending:
                await link.services.recorder.flush()


class TaskRunner(Runner):
    def __init__(self, added: AddedTask, manager: Supervisor, cluster: Cluster) -> None:
        task = self._task = added.task
        # Daemons follow their objects, while any other task runs on one replica.
        needs, shards = requirements_of(task), manager.shards if isinstance(task, Daemon) else None
        super().__init__(
            ControllerServices(
                manager, cluster, "task", task.name, needs, added.client, None, shards
            )
        )
        self._running: asyncio.Task[Any] | None = None
        self._is_stopping = False

    async def _spawn_work(self) -> None:
        if not self._is_stopping:
            self._spawn(self._run, self.title)
            self._services.logger.info("started")

    async def _run(self) -> None:
        if self._is_stopping:
            return
        working_on.set((self._task.name, None))
        self._running, services = asyncio.current_task(), self._services
        current_calls.set(services.manager.threads)
        try:
            await self._task.run(TaskContext(services))
        except asyncio.CancelledError:
            # The cancellation from `stop` must not reach the task group, which would end all work.
            if not self._is_stopping:
                raise

    def stop(self) -> None:
        self._is_stopping = True
        # The task is cancelled once. A cancel scope would also cancel each await of its clean-up.
        if self._running is not None:
            self._running.cancel()

    async def finish(self) -> None:
        if self._running is not None:
            await asyncio.wait([self._running])
        await super().finish()
