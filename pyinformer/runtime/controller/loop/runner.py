"""One controller in one cluster: its triggers, its worker loop and its links to other clusters."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

from pyinformer.api import Resource
from pyinformer.api.internal import is_terminating
from pyinformer.cache.group import InformerGroup
from pyinformer.client import Client
from pyinformer.runtime.cluster.caches import BY_MARK
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.gates import Gate, Permit
from pyinformer.runtime.controller.children.anywhere import finalizer_name
from pyinformer.runtime.controller.children.marks import index_of_marks
from pyinformer.runtime.controller.children.work import Applier
from pyinformer.runtime.controller.context.clusters import Links
from pyinformer.runtime.controller.context.context import Context, release_children_of
from pyinformer.runtime.controller.declaring.controller import AddedController, Controller
from pyinformer.runtime.controller.declaring.finalizers import Finalizer, is_lacking, needs_clean_up
from pyinformer.runtime.controller.declaring.requirements import Requirements
from pyinformer.runtime.controller.loop import finalizing, triggers
from pyinformer.runtime.controller.loop.own_objects import OwnObjects
from pyinformer.runtime.controller.loop.reconcile import Reconcile
from pyinformer.runtime.controller.loop.selection import Selection
from pyinformer.runtime.controller.loop.worker_loop import WorkerLoop
from pyinformer.runtime.controller.runner import Runner, for_keys_under
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.observe.trace import Cause
from pyinformer.runtime.settings import HOME
from pyinformer.workqueue import Priority


def _services(
    controller: Controller[Any],
    needs: Requirements,
    cluster: Cluster,
    gate: Gate,
    client: Client | None,
) -> Services:
    informers, source = (
        needs.informers_in(cluster),
        controller.declaration.options.get("event_source"),
    )
    return Services(cluster, gate, "controller", controller.name, informers, client, source)


def link_to(cluster: Cluster, gate: Gate, controller: Controller[Any]) -> Services:
    """What a controller has of another cluster than its own. Pass it to `follow`."""
    return _services(controller, controller.declaration.remote, cluster, gate, None)


class ControllerRunner(Runner):
    """`others` names the clusters that its reconciles would reach if all were available."""

    def __init__(
        self, added: AddedController, cluster: Cluster, gate: Gate, others: Collection[str]
    ) -> None:
        controller = self.controller = added.controller
        declared, settings = controller.declaration, cluster.settings
        client = added.client if cluster.name == HOME else None
        super().__init__(services := _services(controller, declared, cluster, gate, client))
        self._finalizers = [*filter(None, [declared.options.get("finalizer")])]
        """Their clean-ups run in this order, so the program's own still has all its children."""
        applier = Applier(services, [each.kind for each in declared.owns], declared.anywhere)
        if declared.anywhere:
            self._finalizers.append(self._follow_children_anywhere(declared.anywhere))
            applier.finalizer = self._finalizers[-1].name
        self._store = services.stores[controller.kind]
        self._own = OwnObjects(controller.kind, services.informers[controller.kind])
        self._links = Links(others)
        when, limits = declared.options.get("when"), settings.filter_for(controller.kind)
        is_limited = limits.selector or limits.field_selector or settings.namespace_selector
        self._selection: Selection | None = None
        if when is not None or (self._finalizers and is_limited):
            self._selection = Selection(when, self._finalizers, services.gate, bool(is_limited))
        options = declared.options.copy()
        options["workers"] = added.workers
        self.loop = WorkerLoop(
            applier,
            self._links,
            controller.name,
            self._reconcile,
            controller.kind,
            options,
            reserve_workers=added.reserve_workers,
            own=self._own,
        )

    def _follow_children_anywhere(self, kinds: Sequence[type[Resource]]) -> Finalizer[Any]:
        services, manager = self.services, self.services.cluster.settings.name
        for kind in kinds:
            services.informers[kind].add_index(BY_MARK, index_of_marks(manager))
        services.stores.marked_kinds = services.caches.marked_kinds = kinds
        # An owner that has no namespace can give any child an owner reference.
        name = finalizer_name(manager, services.name)
        return Finalizer(name, release_children_of, needed=lambda owner: owner.namespace)

    async def _reconcile(self, reconcile: Reconcile, ctx: Context) -> None:
        key, selection = reconcile.key, self._selection
        obj = cached = self._own.get(key)
        if selection is not None and key in selection.vanished:
            for finalizer in self._finalizers if cached is None else ():
                await finalizing.warn_if_left_behind(finalizer, selection.vanished[key], reconcile)
            del selection.vanished[key]
        if cached is None:
            await self.controller.deleted(key, ctx)
            return
        if selection is not None and not selection.wants(cached):
            reconcile.ended_because = "`when` does not select the object"
            return
        for finalizer in self._finalizers:
            if obj is not None and is_lacking(finalizer, obj):
                obj = await finalizing.put_on(finalizer, obj, reconcile)
            elif obj is not None and needs_clean_up(finalizer, obj):
                if not await finalizing.begin_clean_up(finalizer, obj, reconcile):
                    return
                await finalizer.clean_up(obj, ctx)
                obj = await finalizing.end_clean_up(finalizer, obj, reconcile)
        if obj is not None and not (self._finalizers and is_terminating(obj)):
            await self.controller.reconcile(obj, ctx)
        if selection is not None:
            selection.note_reconciled(cached)

    async def _start(self, permits: set[Permit]) -> None:
        # The handlers are added only now, so that no `Watch` reads an empty cache.
        services = self.services
        resync = services.cluster.settings.resync
        own = None if self._selection is None else self._selection.accepts
        for watch in triggers.watches_of(self.controller, own):
            informer = services.informers[watch.kind]
            triggers.connect(watch, informer, services.stores, self.loop.queue, resync)
            resync = None  # Only the first watch, which is for the controller's own kind, resyncs.
        for group in services.informers.values():
            if isinstance(group, InformerGroup):
                why = f"the kind {group} came or went"
                group.on_served_change.append(partial(self._reconcile_all, why))
        await services.wait_for_sync()
        self._spawn(self.loop.run, f"the workers of {services.title}")
        services.logger.info("started with %d workers", self.loop.workers.size)

    async def _take_up(self, permits: set[Permit]) -> None:
        cause = Cause("its shard came to this replica")
        add = partial(self.loop.queue.trigger, cause=cause, priority=Priority.LOW)
        await for_keys_under(permits, self.services.gate, self._store, add)

    def _reconcile_all(self, why: str) -> None:
        cause, keys = Cause(why), self._store.keys()
        for key in keys:
            self.loop.queue.trigger(key, cause)

    async def follow(self, link: Services) -> NoReturn:
        """Keeps the link's cluster in `ctx.clusters` and its remote watches connected."""
        name, queue = link.cluster.name, self.loop.queue
        add = partial(queue.trigger, cause=Cause(f"the cluster {name} became available"))
        with ExitStack() as stack:
            self._links.appliers[name] = Applier(link)
            stack.callback(self._links.appliers.pop, name)
            await link.wait_for_sync()
            await self.services.wait_for_sync()
            permits = await link.gate.open_further()
            for watch in self.controller.declaration.remote_watches:
                informer = link.informers[watch.kind]
                handler = triggers.connect(watch, informer, self.services.stores, queue, None, name)
                stack.callback(informer.remove_handler, handler)
            while True:
                if self._links.are_used:
                    await for_keys_under(permits, link.gate, self._store, add)
                permits = await link.gate.open_further()

    def note_cluster_removed(self, name: str) -> None:
        """A clean-up that has been waiting for the cluster can finish now."""
        if self._links.are_used:
            self._reconcile_all(f"the cluster {name} was removed")

    def stop(self) -> None:
        self.loop.workers.stop()

    async def finish(self) -> None:
        await self.loop.workers.finish()
        await super().finish()
        for link in [applier.services for applier in self._links.appliers.values()]:
            if not all(permit.is_ending for permit in link.gate.permits()):
                await link.recorder.flush()
