"""The one check of whether an owner may have, make or adopt a child."""

from contextlib import suppress
from typing import NamedTuple, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.internal import is_terminating
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import AlreadyExists, Client, NotFound
from pyinformer.runtime.controller.children.marks import written_mark
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.errors import AlreadyOwned, OwnerDeleted
from pyinformer.runtime.controller.write_log import Identity

T = TypeVar("T", bound=Resource)

# While the garbage collector works off one of these, it would delete or orphan a new child at once.
_COLLECTING = frozenset(["foregroundDeletion", "orphan"])


def kind_and_key(obj: Resource) -> str:
    return f"{obj.resource_type.kind} {obj.key}"


def is_controlled_by(obj: Resource, uid: str) -> bool:
    return obj.controller_ref is not None and obj.controller_ref.uid == uid


class Holder(NamedTuple):
    """Whoever controls an object, apart from the UID, so that an earlier namesake is equal."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Resource) -> "Holder | None":
        if (reference := obj.controller_ref) is not None:
            return cls.named_by(reference, obj.namespace)
        mark = written_mark(obj)
        return None if mark is None else cls(mark.group, mark.kind, mark.namespace, mark.name)

    @classmethod
    def named_by(cls, reference: OwnerReference, namespace: str) -> "Holder":
        group = reference.api_version.rpartition("/")[0]
        return cls(group, reference.kind, namespace, reference.name)


class Claim:
    """An owner's claim to one child. `reference` names the owner.

    `owner` is None if the program has set the child's controller reference itself.
    """

    __slots__ = ("_child", "_may_adopt", "_namespace", "_reconcile", "_work", "owner", "reference")

    def __init__(
        self,
        reconcile: Progress,
        work: Work,
        child: Resource,
        owner: Resource | None,
        adopt: bool,
        reference: OwnerReference,
    ) -> None:
        self.reference = reference
        self.owner = owner
        self._namespace = (owner.namespace if owner is not None else "") or child.namespace
        """The owner is in this namespace, if it is in any."""
        self._reconcile = reconcile
        self._work = work
        self._child = child
        self._may_adopt = adopt

    def controls(self, stored: Resource) -> bool:
        return stored.controller_ref is not None and stored.controller_ref.uid == self.reference.uid

    def __str__(self) -> str:
        return f"{self.reference.kind} {self.reference.name}"

    def _kind(self) -> type[Resource]:
        if self.owner is not None:
            return type(self.owner)
        group, _, version = self.reference.api_version.rpartition("/")
        return PartialObjectMetadata.of(ResourceType(group, version, self.reference.kind))

    def _cached_owner(self) -> Resource | None:
        if self.owner is not None and is_terminating(self.owner):
            return self.owner
        kind, name = self._kind(), self.reference.name
        find = self._work.writes.find
        found = find(kind, object_key(self._namespace, name)) or find(kind, name)
        return found if found is not None and found.uid == self.reference.uid else None

    async def live_owner(self) -> Resource | None:
        return await read_owner(
            self._work.client, self._kind(), self.reference, self._namespace or None
        )

    def needs_live_read(self, identity: Identity, known: Resource | None) -> bool:
        """Whether the caches cannot say who controls the child."""
        if known is not None:
            return not self.controls(known)
        writes = self._work.writes
        was_applied = writes.last_applied(identity) is not None
        return was_applied or not writes.informer_of(type(self._child))

    async def check(self, stored: Resource | None) -> None:
        """Raises unless the owner may write the child. Only our own child may come from a cache."""
        if stored is None:
            await self._check_may_create()
        elif not self.controls(stored):
            await self._check_may_adopt(stored)

    async def _check_may_create(self) -> None:
        work, uid = self._work, self.reference.uid
        owner = cached = self._cached_owner()
        # The child may have gone with an owner whose deletion the cache does not show yet.
        may_be_again = work.writes.previous is not None or self._reconcile.may_follow_a_deletion()
        if cached is None or may_be_again:
            if uid not in work.live_owners:
                work.live_owners[uid] = await self.live_owner()
            owner = work.live_owners[uid]
        if owner is None and cached is None and work.services.cluster.owners.is_needed:
            return  # It may be another cluster's owner, which the client refuses with the reason.
        if owner is None or (
            is_terminating(owner)
            and not (
                self._reconcile.is_clean_up and _COLLECTING.isdisjoint(owner.metadata.finalizers)
            )
        ):
            raise OwnerDeleted(f"{self} is being deleted, so it gets no new child")

    async def _check_may_adopt(self, stored: Resource) -> None:
        """`stored` is a live read of an object that the owner does not control.

        The owner is read after it, so a child that has been orphaned always shows an owner that is
        being deleted.
        """
        holder, child = Holder.of(stored), kind_and_key(stored)
        if holder is not None and holder != Holder.named_by(self.reference, self._namespace):
            raise AlreadyOwned(
                f"{child} is controlled by {holder.kind} {holder.name}, so {self} cannot take it"
            )
        owner = await self.live_owner()
        if owner is None or is_terminating(owner):
            # A clean-up that ended quietly would keep its finalizer with no word of why.
            is_loud = self._reconcile.is_clean_up and owner is not None
            error = AlreadyOwned if is_loud else OwnerDeleted
            raise error(f"{self} is being deleted, so it does not adopt {child}")
        if not self._may_adopt:
            whose = "exists and has no controller" if holder is None else "is an earlier owner's"
            raise AlreadyOwned(
                f"{child} {whose}, so {self} does not adopt it; "
                "delete it, choose another name, or pass adopt=True"
            )

    async def precondition(self, stored: Resource | None, is_last_try: bool) -> dict[str, str]:
        """The metadata that makes an apply fail if what was checked is out of date.

        The version keeps it from putting back a reference that the garbage collector has just
        taken off. If the child is too busy for that, an owner that is not being deleted will do.
        """
        if stored is None:
            # The server ignores the version when it creates, and no stored object has this one.
            return {"resourceVersion": "1"}
        if is_last_try and self.controls(stored):
            owner = await self.live_owner()
            if owner is not None and not is_terminating(owner):
                return {"uid": stored.uid}
        return {"uid": stored.uid, "resourceVersion": stored.resource_version}

    def report_adoption(self, before: Resource | None) -> None:
        if before is not None and not self.controls(before):
            message = f"{self} has adopted {kind_and_key(before)}, which will be deleted with it"
            self._work.warn(self._reconcile.key, self.owner or before, "Adopted", message)

    async def create(self, obj: T) -> T | None:
        """Returns None if an object of that name exists."""
        with suppress(AlreadyExists):
            return await self._work.client.create(obj)
        return None

    async def adopt(self, stored: T) -> T:
        """Makes the owner the controller of `stored`, and changes nothing else."""
        others = (ref for ref in stored.owner_refs if ref.uid != self.reference.uid)
        references = [*(ref for ref in others if not ref.controller), self.reference]
        metadata = {"resourceVersion": stored.resource_version, "ownerReferences": references}
        return await self._work.client.patch(
            type(stored), stored.name, {"metadata": metadata}, namespace=stored.namespace
        )


async def delete_child(client: Client, child: Resource) -> None:
    """Raises `Conflict` if the child has changed since it was read and checked."""
    with suppress(NotFound):
        await client.delete(
            type(child),
            child.name,
            namespace=child.namespace,
            uid=child.uid,
            resource_version=child.resource_version,
            propagation="Background",
        )


async def read_owner(
    client: Client, kind: type[Resource], owner: Resource | OwnerReference, namespace: str | None
) -> Resource | None:
    """The owner's metadata from the server, or None if the owner has gone."""
    try:
        live = await client.get(PartialObjectMetadata.of(kind), owner.name, namespace=namespace)
    except NotFound:
        return None
    return live if live.uid == owner.uid else None


async def has_another_spec(work: Work, owner: Resource, live: Resource) -> bool:
    """Whether the spec has changed since `owner` was read. `live` is from `read_owner`.

    The generations alone cannot always tell. A kind such as ConfigMap has none, and the reply to
    the reconcile's own patch may hold someone else's change.
    """
    generation = live.metadata.generation
    if generation != work.writes.latest(owner).metadata.generation:
        return True
    is_same_generation = generation and generation == owner.metadata.generation
    if is_same_generation or live.resource_version == owner.resource_version:
        return False
    try:
        whole = await work.client.get(type(owner), owner.name, namespace=owner.namespace or None)
    except NotFound:
        return True
    old, new = (each.to_dict() | {"metadata": None, "status": None} for each in (owner, whole))
    return old != new
