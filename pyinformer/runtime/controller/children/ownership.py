"""The one check of whether an owner may have, make or adopt a child."""

from typing import TypeVar

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.internal import is_terminating
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import Client, NotFound
from pyinformer.runtime.controller.failures import AlreadyOwned, OwnerDeleted
from pyinformer.runtime.controller.write_log import WriteLog

T = TypeVar("T", bound=Resource)

# While the garbage collector works off one of these, it would delete or orphan a new child at once.
_COLLECTING = frozenset(["foregroundDeletion", "orphan"])


def kind_and_key(obj: Resource) -> str:
    return f"{obj.resource_type.kind} {obj.key}"


def is_controlled_by(obj: Resource, uid: str) -> bool:
    return obj.controller_ref is not None and obj.controller_ref.uid == uid


def _without_uid(reference: OwnerReference) -> tuple[str, str, str]:
    return reference.api_version.rpartition("/")[0], reference.kind, reference.name


class Claim:
    """An owner's claim to one child, whose controller reference names it.

    `owner` is None if the program has set that reference itself.
    """

    __slots__ = ("_child", "_client", "_writes", "owner", "reference")

    def __init__(
        self, child: Resource, owner: Resource | None, client: Client, writes: WriteLog
    ) -> None:
        assert child.controller_ref is not None
        self.reference: OwnerReference = child.controller_ref
        self._child = child
        self.owner = owner
        self._client = client
        self._writes = writes

    def __str__(self) -> str:
        return f"{self.reference.kind} {self.reference.name}"

    def _kind(self) -> type[Resource]:
        if self.owner is not None:
            return type(self.owner)
        group, _, version = self.reference.api_version.rpartition("/")
        return PartialObjectMetadata.of(ResourceType(group, version, self.reference.kind))

    def cached_owner(self) -> Resource | None:
        if self.owner is not None and is_terminating(self.owner):
            return self.owner
        kind, name = self._kind(), self.reference.name
        find = self._writes.find
        found = find(kind, object_key(self._child.namespace, name)) or find(kind, name)
        return found if found is not None and found.uid == self.reference.uid else None

    async def live_owner(self) -> Resource | None:
        return await read_owner(
            self._client, self._kind(), self.reference, self._child.namespace or None
        )

    def check_may_create(self, owner: Resource | None, is_clean_up: bool) -> None:
        """`owner` is the latest that is known of it."""
        if owner is None or (
            is_terminating(owner)
            and not (is_clean_up and _COLLECTING.isdisjoint(owner.metadata.finalizers))
        ):
            raise OwnerDeleted(f"{self} is being deleted, so it gets no new child")

    async def check_may_adopt(self, stored: Resource, adopt: bool, is_clean_up: bool) -> None:
        """`stored` is a live read of an object that the owner does not control.

        The owner is read after it, so a child that has been orphaned always shows an owner that is
        being deleted.
        """
        holder, child = stored.controller_ref, kind_and_key(stored)
        if holder is not None and _without_uid(holder) != _without_uid(self.reference):
            raise AlreadyOwned(
                f"{child} is controlled by {holder.kind} {holder.name}, so {self} cannot take it"
            )
        owner = await self.live_owner()
        if owner is None or is_terminating(owner):
            # A clean-up that ended quietly would keep its finalizer with no word of why.
            error = AlreadyOwned if is_clean_up and owner is not None else OwnerDeleted
            raise error(f"{self} is being deleted, so it does not adopt {child}")
        if not adopt:
            whose = "exists and has no controller" if holder is None else "is an earlier owner's"
            raise AlreadyOwned(
                f"{child} {whose}, so {self} does not adopt it; "
                "delete it, choose another name, or pass adopt=True"
            )

    async def adopt(self, stored: T) -> T:
        """Makes the owner the controller of `stored`, and changes nothing else."""
        others = (ref for ref in stored.owner_refs if ref.uid != self.reference.uid)
        references = [*(ref for ref in others if not ref.controller), self.reference]
        metadata = {"resourceVersion": stored.resource_version, "ownerReferences": references}
        return await self._client.patch(
            type(stored), stored.name, {"metadata": metadata}, namespace=stored.namespace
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
