"""Owner references."""

from typing import TypeVar

from msgspec import Raw

from pyinformer.api.codec import encode
from pyinformer.api.kinds import Resource
from pyinformer.api.meta.v1 import OwnerReference

T = TypeVar("T", bound=Resource)


def _reference_to(owner: Resource, controller: bool) -> dict[str, object]:
    if not owner.uid:
        raise ValueError(f"{owner!r} has no UID; an owner must come from the server")
    kind = owner.resource_type
    wire = {"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.name, "uid": owner.uid}
    return {**wire, "controller": True, "blockOwnerDeletion": True} if controller else {**wire}


def owner_reference(owner: Resource, *, controller: bool = True) -> OwnerReference:
    """Returns a reference to `owner`. A controller reference also sets `blockOwnerDeletion`."""
    return OwnerReference._from_raw(Raw(encode(_reference_to(owner, controller))))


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
    others = [ref for ref in obj.owner_refs if ref.uid != owner.uid]
    place = {"namespace": owner.namespace} if owner.namespace else {}
    references = [*others, _reference_to(owner, controller)]
    return obj._with_metadata({**place, "ownerReferences": references})
