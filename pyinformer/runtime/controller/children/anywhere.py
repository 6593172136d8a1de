"""Children that are outside their owner's namespace, where no owner reference can reach.

Such a child has a mark (`marks.py`), and its owner has a finalizer whose clean-up deletes it.

`--cascade=orphan` must leave these children too, but the garbage collector takes its own finalizer
off within moments, perhaps while the operator is down. So the owner also has a plain dependent,
an empty ControllerRevision called the witness. If that has lost its owner, so should the children.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import PartialObjectMetadata, Resource, owner_reference, with_owner
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.internal import is_terminating, with_metadata
from pyinformer.api.kinds import same_kind
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Conflict, NotFound, retry_on_conflict
from pyinformer.runtime.controller.children import marks
from pyinformer.runtime.controller.children.managed_fields import read_with_managers
from pyinformer.runtime.controller.children.ownership import (
    Claim,
    delete_child,
    kind_and_key,
    read_owner,
)
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.write_log import identity_of

T = TypeVar("T", bound=Resource)

_FINALIZERS = "pyinformer/children-of-"


def finalizer_name(manager: str, controller: str) -> str:
    """Stored objects hold this, so it never changes."""
    digest = hashlib.sha256(f"{manager}/{controller}".encode()).hexdigest()[:8]
    return f"{_FINALIZERS}{controller[:40]}-{digest}"


def _witness_of(owner: Resource) -> ControllerRevision:
    metadata = ObjectMeta(name=f"pyinformer-owner-{owner.uid}")
    witness = ControllerRevision(metadata=metadata, revision=0, data={})
    return with_owner(witness, owner, controller=False)


class ClaimAnywhere(Claim):
    """A claim by a mark. `child` is the body with that mark, and in `namespace`."""

    __slots__ = ("_manager", "child")
    owner: Resource

    def __init__(
        self,
        reconcile: Progress,
        work: Work,
        child: Resource,
        namespace: str,
        owner: Resource,
        adopt: bool,
    ) -> None:
        child = with_metadata(child, {"namespace": namespace}) if namespace else _unplaced(child)
        _check_can_be_followed(work, child, owner)
        self.child = marks.with_mark(child, marks.mark_text(child, owner))
        self._manager = work.services.cluster.settings.name
        super().__init__(reconcile, work, self.child, owner, adopt, owner_reference(owner))

    def controls(self, stored: Resource) -> bool:
        mark = marks.own_mark(stored, self._manager)
        return mark is not None and mark.uid == self.reference.uid

    async def check(self, stored: Resource | None) -> None:
        await super().check(stored)
        is_new = stored is None or not self.controls(stored)
        if is_new and self.owner.uid not in self._work.witnessed and not is_terminating(self.owner):
            with suppress(AlreadyExists):
                await self._work.client.create(_witness_of(self.owner))
            self._work.witnessed += (self.owner.uid,)

    async def create(self, obj: T) -> T | None:
        """Only an apply leaves the record that a mark needs."""
        guard = await self.precondition(None, is_last_try=False)
        with suppress(Conflict):
            return await self._apply_once(with_metadata(obj, guard))
        return None

    async def adopt(self, stored: T) -> T:
        metadata = {"name": stored.name, **await self.precondition(stored, is_last_try=False)}
        metadata |= {"namespace": stored.namespace} if stored.namespace else {}
        body = type(stored).from_dict({"metadata": metadata})
        return await self._apply_once(marks.with_mark(body, marks.mark_text(stored, self.owner)))

    async def _apply_once(self, body: T) -> T:
        field_manager = self._work.applier.field_managers.creator
        return await self._work.client.apply(body, field_manager=field_manager, force=True)


def _unplaced(child: T) -> T:
    """Charts often give a namespace to an object of a kind that has none."""
    return child.merge({"metadata": {"namespace": None}}) if child.namespace else child


def _check_can_be_followed(work: Work, child: Resource, owner: Resource) -> None:
    """A child that the caches would not hold could never be pruned, nor go with its owner."""
    applier, kind, name = work.applier, child.resource_type, kind_and_key(child)
    declared = next((k for k in applier.anywhere if same_kind(k.resource_type, kind)), None)
    if work.writes.cluster:
        raise ValueError(
            f"{name} cannot be a child of {kind_and_key(owner)}: ownership cannot cross clusters, "
            "nor leave the owner's namespace in one of ctx.clusters; delete it in a finalizer"
        )
    if declared is None:
        raise ValueError(
            f"{owner!r} can only own objects in its own namespace, not {child!r}; "
            f"for others, put Owned({kind.kind}, anywhere=True) into owns="
        )
    if applier.finalizer not in owner.metadata.finalizers:
        raise ValueError(
            f"{name} could never go with {kind_and_key(owner)}, which lacks the finalizer "
            f"{applier.finalizer}; its owner must be the object that is being reconciled"
        )
    if child.controller_ref is not None:
        raise ValueError(f"{name} has a controller already")
    if not any(
        each.scope.covers_namespace(child.namespace) and each.scope.selects(child)
        for each in work.services.informers[declared].members_for([child.namespace])
    ):
        raise ValueError(
            f"the manager's cache of {kind.kind} would not hold {name}, so it could never be "
            "deleted; widen the manager's namespaces, or that kind's CacheFilter"
        )


async def release_children(work: Work, owner: Resource) -> None:
    """The clean-up of an owner. It deletes the children that have its mark, or orphans them.

    Another controller's clean-up may still need its own children, so only the last of them takes
    those that it has not applied. A finalizer comes off by a conditional write, so one is the last.
    """
    services, kinds = work.services, work.applier.anywhere
    found = [child for kind in kinds for child in services.stores.marked_by(kind, owner)]
    # The caches may lack what the program's own clean-up has just made.
    replies = (write.reply for write in work.writes if write.reply is not None)
    found += [obj for obj in replies if (m := marks.written_mark(obj)) and m.uid == owner.uid]
    found += _last_applied(work, owner)
    if not found:
        return
    is_orphaned = await _is_orphaning(work, owner)
    is_last = sum(name.startswith(_FINALIZERS) for name in owner.metadata.finalizers) == 1

    async def release(cached: Resource) -> None:
        child = await read_with_managers(work.client, cached)
        mark = child and marks.own_mark(child, services.cluster.settings.name)
        if child is None or mark is None or mark.uid != owner.uid:
            return
        if not (is_last or work.applier.field_managers.has_applied(child)):
            return
        if not is_orphaned:
            await delete_child(work.client, child)
            return
        metadata = {
            "resourceVersion": child.resource_version,
            "annotations": {marks.ANNOTATION: None},
        }
        with suppress(NotFound):
            await work.client.patch(
                type(child), child.name, {"metadata": metadata}, namespace=child.namespace
            )

    async for child in Pacer().each({identity_of(each): each for each in found}.values()):
        await retry_on_conflict(partial(release, child))


def _last_applied(work: Work, owner: Resource) -> Iterator[Resource]:
    """The names of children that the caches may lack, if a watch lags for longer than a hold."""
    kinds = {(k.resource_type.kind, k.resource_type.group): k for k in work.applier.anywhere}
    for kind, group, key in work.writes.previous or ():
        namespace, _, name = key.rpartition("/")
        if (kind, group) in kinds and namespace != owner.namespace:
            metadata = {"name": name, "namespace": namespace}
            yield kinds[kind, group].from_dict({"metadata": metadata})


async def _is_orphaning(work: Work, owner: Resource) -> bool:
    """The garbage collector orphans the witness before it takes its finalizer off the owner."""
    live = await read_owner(work.client, type(owner), owner, owner.namespace)
    if live is not None and "orphan" in live.metadata.finalizers:
        return True
    kind, name = PartialObjectMetadata.of(ControllerRevision), _witness_of(owner).name
    try:
        witness = await work.client.get(kind, name, namespace=owner.namespace)
    except NotFound:
        return False
    return all(each.uid != owner.uid for each in witness.owner_refs)
