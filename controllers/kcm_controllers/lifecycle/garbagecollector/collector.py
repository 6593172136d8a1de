"""The garbage collector's API requests. It checks with the server before it deletes or orphans."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary

import anyio
from cachetools import FIFOCache, TTLCache

from kcm_controllers.common.discovery import DiscoveredKinds
from kcm_controllers.common.live import get_named
from kcm_controllers.common.writes import delete
from kcm_controllers.lifecycle.garbagecollector import decisions
from kcm_controllers.lifecycle.garbagecollector.decisions import FOREGROUND, ORPHAN, Owner
from kcm_controllers.lifecycle.garbagecollector.dependents import DependentsList, DependentsLister
from kcm_controllers.lifecycle.garbagecollector.graph import Graph
from kcm_controllers.lifecycle.garbagecollector.misplaced import MisplacedOwners
from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import Client, Conflict, KubernetesError, NotFound
from pyinformer.runtime import Deferred, Pacer, TaskContext

_MAX_ABSENT_OWNERS = 500
ABSENCE_SECONDS = 2
"""How long one read proves an owner absent. A restore of etcd brings it back with the same UID."""
_MAX_ORPHANINGS = 10_000
_PATCH_ATTEMPTS = 5
_MAX_CONCURRENT_PATCHES = 50

_OwnerId = tuple[ResourceType, str, str, str]


class RetryLater(Exception):
    """The item must be retried, because no watch event is sure to requeue it. This is routine."""


class Blocked(KubernetesError):
    """The item must be retried, and the cause is logged because someone may have to fix it."""


class Collector:
    def __init__(
        self,
        ctx: TaskContext,
        kinds: DiscoveredKinds,
        graph: Graph,
        lister: DependentsLister,
        misplaced: MisplacedOwners,
        orphan_timeout: float,
    ) -> None:
        self._orphan_timeout = orphan_timeout
        self._ctx = ctx
        # Every deletion also needs a read, so reads get their own rate limit.
        self._reader = ctx.client.derive()
        self._kinds = kinds
        self._graph = graph
        self._lister = lister
        self._misplaced = misplaced
        self._absent: TTLCache[_OwnerId, None] = TTLCache(_MAX_ABSENT_OWNERS, ABSENCE_SECONDS)
        self._asking: WeakValueDictionary[_OwnerId, asyncio.Lock] = WeakValueDictionary()
        # This maps the UID of each owner that recently orphaned its dependents to its deletion
        # time.
        self._orphanings: FIFOCache[str, datetime] = FIFOCache(_MAX_ORPHANINGS)

    async def process(self, item: str, client: Client) -> None:
        """Deletes the item if it is garbage, or works towards removing its finalizer.

        Writes go through `client`. Raises `Deferred` while the item's dependents are being listed.
        """
        listed, obj = self._lister.take(item), self._graph.find(item)
        if obj is None:
            return
        if (finalizer := decisions.pending_finalizer(obj)) is not None:
            await self._finalize(client, item, obj, finalizer, listed)
        elif obj.metadata.deletion_timestamp is None and self._graph.may_be_garbage(obj):
            await self._collect(client, obj)

    async def _get(self, kind: ResourceType, namespace: str, name: str) -> Resource | None:
        return await get_named(self._reader, PartialObjectMetadata.of(kind), name, namespace)

    async def _reread(self, obj: Resource) -> Resource | None:
        live = await self._get(obj.resource_type, obj.namespace, obj.name)
        return live if live is not None and live.uid == obj.uid else None

    async def _collect(self, client: Client, suspect: Resource) -> None:
        obj = await self._reread(suspect)
        if obj is None or obj.metadata.deletion_timestamp:
            return
        pacer = Pacer()
        async for reference in pacer.each(obj.owner_refs):
            kind = self._kinds.served(reference.api_version, reference.kind)
            if kind is not None and kind.namespaced and not obj.namespace:
                self._misplaced.report(obj, reference)
                return
            self._misplaced.check(obj, reference)
            if self._missed_its_orphaning(obj, reference):
                await self._edit(client, obj, partial(decisions.without_owner, uid=reference.uid))
                return
        owners = [await self._owner_state(obj, each) async for each in pacer.each(obj.owner_refs)]
        dependents = list(self._graph.dependents(obj)) if Owner.WAITING in owners else []
        plan = decisions.plan(obj, owners, dependents)
        if plan.references is not None:
            obj = await self._patch(client, obj, {"ownerReferences": plan.references})
        if plan.delete is not None:
            # The resourceVersion precondition fails if it was adopted or orphaned since the read.
            await delete(client, obj, obj.resource_version, propagation=plan.delete)
        elif self._graph.may_be_garbage(obj):
            raise RetryLater("it has an owner that no cache shows, whose end would go unnoticed")

    def _missed_its_orphaning(self, obj: Resource, reference: OwnerReference) -> bool:
        """Whether `obj` should have been orphaned, but could not be listed when its owner went."""
        began, created = self._orphanings.get(reference.uid), obj.metadata.creation_timestamp
        return began is not None and created is not None and created <= began

    async def _owner_state(self, obj: Resource, reference: OwnerReference) -> Owner:
        kind = self._kinds.served(reference.api_version, reference.kind)
        try:
            if kind is None:
                raise RetryLater(f"its owner's kind {reference.kind!r} is not served")
            return await self._ask_about_owner(obj, reference, kind)
        except (RetryLater, NotFound):
            # Deleting a CRD deletes its objects and their endpoint, so only the watch can show that
            # the owner is gone.
            deleted_kind = self._graph.saw_deletion(obj, reference)
            if deleted_kind is not None and await self._has_no_definition(deleted_kind):
                return Owner.ABSENT
            raise

    async def _has_no_definition(self, kind: ResourceType) -> bool:
        """Asks the server, since a restore of etcd may have brought the CRD and the owner back."""
        name = f"{kind.plural}.{kind.group}"
        crd = await self._get(CustomResourceDefinition.resource_type, "", name)
        return crd is None or crd.metadata.deletion_timestamp is not None

    async def _ask_about_owner(
        self, obj: Resource, reference: OwnerReference, kind: ResourceType
    ) -> Owner:
        namespace = obj.namespace if kind.namespaced else ""
        owner = kind, namespace, reference.name, reference.uid
        # A deleted owner's dependents are queued together, so a lock lets them share one GET.
        gone = self._graph.saw_deletion(obj, reference) is not None
        async with self._asking.setdefault(owner, asyncio.Lock()) if gone else nullcontext():
            if owner not in self._absent:
                try:
                    found = await self._get(kind, namespace, reference.name)
                except ValueError as error:
                    # The name is invalid, but the UID may be that of an owner in foreground
                    # deletion, which must not wait for ever.
                    if self._graph.is_waiting(reference.uid):
                        return Owner.WAITING
                    raise Blocked(f"cannot look up its owner: {error}") from None
                if (state := decisions.state_of(reference, found)) is not Owner.ABSENT:
                    return state
                self._absent[owner] = None
        return Owner.ABSENT

    async def _finalize(
        self,
        client: Client,
        item: str,
        owner: Resource,
        finalizer: str,
        listed: DependentsList | None,
    ) -> None:
        if finalizer == FOREGROUND and self._graph.is_blocked(owner):
            return  # The graph requeues the owner as its dependents are deleted.
        # A second delete request may have changed the propagation policy.
        live = await self._reread(owner)
        if live is None or decisions.pending_finalizer(live) != finalizer:
            return
        if listed is None or (listed.owner.uid, decisions.pending_finalizer(listed.owner)) != (
            owner.uid,
            finalizer,
        ):
            if finalizer == ORPHAN:
                await self._orphan(client, owner, list(self._graph.dependents(owner)))
            self._lister.ask(item, live)
            raise Deferred("its dependents are being listed")
        if finalizer == ORPHAN:
            left = listed.dependents
            await self._orphan(client, owner, left)
        else:
            found = Pacer().each(listed.dependents)
            left = [each async for each in found if decisions.blocks(each, owner)]
            for dependent in left:
                with suppress(RetryLater):
                    await self._collect(client, dependent)
        # A dependent that is not orphaned would be deleted, so failed lists are retried for a
        # while.
        waited = asyncio.get_running_loop().time() - listed.first_asked
        if finalizer == ORPHAN and listed.has_gaps and waited < self._orphan_timeout:
            self._lister.ask(item, live, listed)
            raise Deferred("its dependents are being listed")
        if left:
            raise RetryLater("it had dependents that no cache showed")
        if finalizer == ORPHAN and live.metadata.deletion_timestamp is not None:
            self._orphanings[live.uid] = live.metadata.deletion_timestamp
        await self._edit(client, live, partial(decisions.without_finalizer, finalizer=finalizer))
        self._lister.withdraw(item)

    async def _orphan(self, client: Client, owner: Resource, dependents: list[Resource]) -> None:
        """Orphans the dependents, several at once, and raises the first error at the end."""
        remaining, errors = iter(dependents), list[Exception]()

        async def work() -> None:
            async for dependent in Pacer().each(remaining):
                try:
                    await self._edit(
                        client, dependent, partial(decisions.without_owner, uid=owner.uid)
                    )
                except Exception as error:
                    errors.append(error)

        async with anyio.create_task_group() as group:
            for _ in dependents[:_MAX_CONCURRENT_PATCHES]:
                group.start_soon(work)
        if errors:
            raise errors[0]

    async def _edit(
        self, client: Client, obj: Resource, change: Callable[[Resource], Mapping[str, object]]
    ) -> None:
        """Patches the metadata that `change` returns, rereading `obj` after a conflict."""
        for _ in range(_PATCH_ATTEMPTS):
            if not (metadata := change(obj)):
                return
            with suppress(Conflict, NotFound):
                await self._patch(client, obj, metadata)
                return
            if (live := await self._reread(obj)) is None:
                return
            obj = live
        raise RetryLater(f"{obj!r} keeps changing")

    async def _patch(
        self, client: Client, obj: Resource, metadata: Mapping[str, object]
    ) -> Resource:
        # Every kind accepts a merge patch, which also keeps the key order of a ControllerRevision's
        # `data`.
        return await client.patch(
            PartialObjectMetadata.of(obj.resource_type),
            obj.name,
            {"metadata": {**metadata, "resourceVersion": obj.resource_version}},
            namespace=obj.namespace,
        )
