"""Applying a child without taking it from someone else."""

from typing import TypeVar

from pyinformer.api import Resource
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import Client, Conflict, Forbidden, Invalid, KubernetesError, NotFound

T = TypeVar("T", bound=Resource)

_TRIES = 4


class AlreadyOwned(KubernetesError, ValueError):
    """`ctx.apply` found an object of that name which is not the owner's to take."""


def _identity(reference: OwnerReference) -> tuple[str, str, str]:
    return reference.api_version.rpartition("/")[0], reference.kind, reference.name


def title(obj: Resource) -> str:
    return f"{obj.resource_type.kind} {obj.key}"


def _precondition(
    existing: Resource | None, claimant: OwnerReference, adopt: bool
) -> dict[str, str]:
    """The metadata that makes an apply fail if `existing` is out of date. Raises `AlreadyOwned`."""
    if existing is None:
        # The server ignores the version when it creates, and no stored object has this one.
        return {"resourceVersion": "1"}
    current, wanted_by = existing.controller_ref, f"{claimant.kind} {claimant.name}"
    if current is None and not adopt:
        raise AlreadyOwned(
            f"{title(existing)} exists and has no controller, so {wanted_by} does not adopt it; "
            "delete it or choose another name"
        )
    # An owner that was made anew may take what its namesake has left.
    if current is not None and _identity(current) != _identity(claimant):
        raise AlreadyOwned(
            f"{title(existing)} is controlled by {current.kind} {current.name}, "
            f"so {wanted_by} cannot take it"
        )
    if current is not None and current.uid == claimant.uid:
        return {"uid": existing.uid}
    return {"uid": existing.uid, "resourceVersion": existing.resource_version}


async def apply_as_owner(
    client: Client, obj: T, manager: str, known: Resource | None, *, must_read: bool, adopt: bool
) -> tuple[T, bool]:
    """Applies `obj`, which names its controller. Also returns whether that adopted an object.

    `known` is what a cache holds of it. The server is asked if that turns out to be wrong, and
    before any refusal.
    """
    assert obj.controller_ref is not None
    own_version = {"resourceVersion": obj.resource_version} if obj.resource_version else {}
    tries = 0
    while True:
        tries += 1
        if must_read:
            try:
                known = await client.get(type(obj), obj.name, namespace=obj.namespace)
            except NotFound:
                known = None
            except Forbidden:
                if not adopt:
                    raise
                # A role that allows only the write allows no check.
                return await client.apply(obj, field_manager=manager, force=True), False
        try:
            guard = _precondition(known, obj.controller_ref, adopt) | own_version
            guarded = obj.merge({"metadata": guard})
            result = await client.apply(guarded, field_manager=manager, force=True)
            return result, known is not None and known.controller_ref is None
        except AlreadyOwned:
            if must_read:
                raise
        except (Conflict, Invalid) as error:
            # The server takes another object's UID for an attempt to change that field.
            is_stale = isinstance(error, Conflict) or "metadata.uid" in str(error)
            if not is_stale or own_version or tries == _TRIES:
                raise
        must_read = True
