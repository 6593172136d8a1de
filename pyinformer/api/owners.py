"""Owner references."""

from typing import TypeVar

from pyinformer.api.kinds import Resource
from pyinformer.api.meta.v1 import OwnerReference

T = TypeVar("T", bound=Resource)


def owner_reference(owner: Resource, *, controller: bool = True) -> OwnerReference:
    """Returns a reference to `owner`. A controller reference also sets `blockOwnerDeletion`."""
    if not owner.uid:
        raise ValueError(f"{owner!r} has no UID; an owner must come from the server")
    return OwnerReference(
        api_version=owner.resource_type.api_version,
        kind=owner.resource_type.kind,
        name=owner.name,
        uid=owner.uid,
        controller=controller or None,
        block_owner_deletion=controller or None,
    )


def with_owner(obj: T, owner: Resource, *, controller: bool = True) -> T:
    """A copy of `obj` that `owner` owns, in the owner's namespace if it named none.

    Raises ValueError for what Kubernetes cannot honour: an owner in another namespace, which
    would get `obj` collected as garbage, or a second controller.
    """
    if owner.namespace and (
        obj.namespace not in ("", owner.namespace) or obj.resource_type.namespaced is False
    ):
        raise ValueError(f"{owner!r} can only own objects in its own namespace, not {obj!r}")
    current = obj.controller_ref
    if controller and current is not None and current.uid != owner.uid:
        raise ValueError(f"{obj!r} is already controlled by {current.kind} {current.name}")
    others = [ref for ref in obj.metadata.owner_references if ref.uid != owner.uid]
    metadata = obj.metadata.replace(
        namespace=obj.namespace or owner.namespace or None,
        owner_references=[*others, owner_reference(owner, controller=controller)],
    )
    return obj.replace(metadata=metadata)
