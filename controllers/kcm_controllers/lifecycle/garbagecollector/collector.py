"""The garbage collector's requests. Nothing is deleted or let go on the word of a cache."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary

import anyio

from kcm_controllers.deletion import delete_as_read
from kcm_controllers.discovered_kinds import DiscoveredKinds
from kcm_controllers.lifecycle.garbagecollector import decisions
from kcm_controllers.lifecycle.garbagecollector.census import Census, Count
from kcm_controllers.lifecycle.garbagecollector.decisions import FOREGROUND, ORPHAN, Owner
from kcm_controllers.lifecycle.garbagecollector.graph import Graph
from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import Conflict, NotFound
from pyinformer.runtime import Pacer, TaskContext

_REMEMBERED_ABSENCES = 500
_REMEMBERED_ORPHANINGS = 10_000
_PATCH_ATTEMPTS = 5
_PATCHES_AT_ONCE = 50

_OwnerId = tuple[ResourceType, str, str, str]


class NotYet(Exception):
    """No event is sure to come for this item, so it is tried again. That is routine."""


class Blocked(Exception):
    """Like `NotYet`, for a cause that someone may have to mend."""


class Collector:
    def __init__(
        self,
        ctx: TaskContext,
        kinds: DiscoveredKinds,
        graph: Graph,
        census: Census,
        orphan_patience: float,
    ) -> None:
        self._orphan_patience = orphan_patience
        self._ctx = ctx
        self._client = ctx.client
        # A deletion takes a read as well, so reads get a rate limit of their own.
        self._reader = ctx.client.derive()
        self._kinds = kinds
        self._graph = graph
        self._census = census
        # Owners that a GET did not find, and whether each is in another namespace.
        self._absent: OrderedDict[_OwnerId, bool] = OrderedDict()
        self._asking: WeakValueDictionary[_OwnerId, asyncio.Lock] = WeakValueDictionary()
        # When the deletion of each owner began that has lately orphaned its dependents, by UID.
        self._orphanings: OrderedDict[str, datetime] = OrderedDict()

    async def process(self, item: str) -> bool:
        """False if it is waiting for a census, and so has neither failed nor succeeded."""
        count, obj = self._census.take(item), self._graph.find(item)
        if obj is None:
            return True
        if (finalizer := decisions.pending_finalizer(obj)) is not None:
            return await self._finalize(item, obj, finalizer, count)
        if obj.metadata.deletion_timestamp is None and self._graph.is_suspect(obj):
            await self._collect(obj)
        return True

    async def _get(self, kind: ResourceType, namespace: str, name: str) -> Resource | None:
        try:
            return await self._reader.get(PartialObjectMetadata.of(kind), name, namespace=namespace)
        except NotFound as error:
            # A 404 that names no object is about the path, as from a server that lacks the CRD.
            if error.status.details and error.status.details.name == name:
                return None
            raise

    async def _reread(self, obj: Resource) -> Resource | None:
        live = await self._get(obj.resource_type, obj.namespace, obj.name)
        return live if live is not None and live.uid == obj.uid else None

    async def _collect(self, suspect: Resource) -> None:
        obj = await self._reread(suspect)
        if obj is None or obj.metadata.deletion_timestamp:
            return
        pacer = Pacer()
        async for reference in pacer.each(obj.owner_refs):
            kind = self._kinds.served(reference.api_version, reference.kind)
            if kind is not None and kind.namespaced and not obj.namespace:
                self._report_misplaced(obj, reference)
                return
            if self._missed_its_orphaning(obj, reference):
                await self._edit(obj, partial(decisions.without_owner, uid=reference.uid))
                return
        owners = [await self._owner_state(obj, each) async for each in pacer.each(obj.owner_refs)]
        dependents = list(self._graph.dependents(obj)) if Owner.WAITING in owners else []
        plan = decisions.plan(obj, owners, dependents)
        if plan.references is not None:
            obj = await self._patch(obj, {"ownerReferences": plan.references})
        if plan.delete is not None:
            # The version shows that no one has adopted or orphaned it since it was read.
            await delete_as_read(self._client, obj, plan.delete)
        elif self._graph.is_suspect(obj):
            raise NotYet("it has an owner that no cache shows, whose end would go unnoticed")

    def _missed_its_orphaning(self, obj: Resource, reference: OwnerReference) -> bool:
        """Its kind may have been out of reach when its owner went."""
        began, created = self._orphanings.get(reference.uid), obj.metadata.creation_timestamp
        return began is not None and created is not None and created <= began

    async def _owner_state(self, obj: Resource, reference: OwnerReference) -> Owner:
        kind = self._kinds.served(reference.api_version, reference.kind)
        try:
            if kind is None:
                raise NotYet(f"its owner's kind {reference.kind!r} is not served")
            return await self._ask_about_owner(obj, reference, kind)
        except (NotYet, NotFound):
            # A CRD takes its objects with it, and leaves nothing to ask. Its watch told of them.
            if self._graph.saw_deletion(obj, reference):
                return Owner.ABSENT
            raise

    async def _ask_about_owner(
        self, obj: Resource, reference: OwnerReference, kind: ResourceType
    ) -> Owner:
        namespace = obj.namespace if kind.namespaced else ""
        owner = kind, namespace, reference.name, reference.uid
        # The dependents of a deleted owner come all at once, and one answer serves them all.
        gone = self._graph.saw_deletion(obj, reference)
        async with self._asking.setdefault(owner, asyncio.Lock()) if gone else nullcontext():
            if owner not in self._absent:
                try:
                    found = await self._get(kind, namespace, reference.name)
                except ValueError as error:
                    # No object has such a name, but the one with that UID must not wait for ever.
                    if self._graph.is_waiting(reference.uid):
                        return Owner.WAITING
                    raise Blocked(f"cannot look up its owner: {error}") from None
                if (state := decisions.state_of(reference, found)) is not Owner.ABSENT:
                    return state
                self._absent[owner] = self._graph.is_elsewhere(reference, namespace)
                if len(self._absent) > _REMEMBERED_ABSENCES:
                    self._absent.popitem(last=False)
        if self._absent[owner]:
            self._report_misplaced(obj, reference)
        return Owner.ABSENT

    def _report_misplaced(self, obj: Resource, reference: OwnerReference) -> None:
        owner = (
            f"{reference.api_version}/{reference.kind}, namespace: {obj.namespace}, "
            f"name: {reference.name}, uid: {reference.uid}"
        )
        message = f'ownerRef [{owner}] does not exist in namespace "{obj.namespace}"'
        self._ctx.event(obj, "OwnerRefInvalidNamespace", message, warning=True)

    async def _finalize(
        self, item: str, owner: Resource, finalizer: str, count: Count | None
    ) -> bool:
        if finalizer == FOREGROUND and self._graph.is_blocked(owner):
            return True  # The graph enqueues it again as they go.
        # A second deletion may have changed the policy.
        live = await self._reread(owner)
        if live is None or decisions.pending_finalizer(live) != finalizer:
            return True
        if count is None or (count.owner.uid, decisions.pending_finalizer(count.owner)) != (
            owner.uid,
            finalizer,
        ):
            if finalizer == ORPHAN:
                await self._orphan(owner, list(self._graph.dependents(owner)))
            self._census.ask(item, live)
            return False
        if finalizer == ORPHAN:
            left = count.dependents
            await self._orphan(owner, left)
        else:
            found = Pacer().each(count.dependents)
            left = [each async for each in found if decisions.blocks(each, owner)]
            for dependent in left:
                with suppress(NotYet):
                    await self._collect(dependent)
        # A dependent that an orphaning misses gets deleted, so a passing failure is waited out.
        waited = asyncio.get_running_loop().time() - count.first_asked
        if finalizer == ORPHAN and count.has_gaps and waited < self._orphan_patience:
            self._census.ask(item, live, count)
            return False
        if left:
            raise NotYet("it had dependents that no cache showed")
        if finalizer == ORPHAN and live.metadata.deletion_timestamp is not None:
            self._orphanings[live.uid] = live.metadata.deletion_timestamp
            if len(self._orphanings) > _REMEMBERED_ORPHANINGS:
                self._orphanings.popitem(last=False)
        await self._edit(live, partial(decisions.without_finalizer, finalizer=finalizer))
        self._census.withdraw(item)
        return True

    async def _orphan(self, owner: Resource, dependents: list[Resource]) -> None:
        """Tries them all, several at once, and then raises the first error."""
        remaining, errors = iter(dependents), list[Exception]()

        async def work() -> None:
            async for dependent in Pacer().each(remaining):
                try:
                    await self._edit(dependent, partial(decisions.without_owner, uid=owner.uid))
                except Exception as error:
                    errors.append(error)

        async with anyio.create_task_group() as group:
            for _ in dependents[:_PATCHES_AT_ONCE]:
                group.start_soon(work)
        if errors:
            raise errors[0]

    async def _edit(
        self, obj: Resource, change: Callable[[Resource], Mapping[str, object]]
    ) -> None:
        """Change the metadata of `obj`, which may be stale or gone."""
        for _ in range(_PATCH_ATTEMPTS):
            if not (metadata := change(obj)):
                return
            with suppress(Conflict, NotFound):
                await self._patch(obj, metadata)
                return
            if (live := await self._reread(obj)) is None:
                return
            obj = live
        raise NotYet(f"{obj!r} keeps changing")

    async def _patch(self, obj: Resource, metadata: Mapping[str, object]) -> Resource:
        # Every kind takes a merge patch, and it keeps the order of a ControllerRevision's `data`.
        return await self._client.patch(
            PartialObjectMetadata.of(obj.resource_type),
            obj.name,
            {"metadata": {**metadata, "resourceVersion": obj.resource_version}},
            namespace=obj.namespace,
        )
