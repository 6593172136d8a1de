"""The writes that bind a claim to a volume, and the indexes that lead from one to the other."""

from contextlib import suppress

from kcm_controllers.storage.binder.matching import class_of, is_free, is_reserved_for
from pyinformer import Context, Index
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import (
    ObjectReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeClaimStatus,
)
from pyinformer.runtime import Caches

COMPLETED = "pv.kubernetes.io/bind-completed"
BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_BEFORE_RESIZE = "volume.alpha.kubernetes.io/pre-resize-capacity"


def is_bound(claim: PersistentVolumeClaim) -> bool:
    """The annotation is what says that a claim is bound. Its phase is written afterwards."""
    return COMPLETED in claim.metadata.annotations


def _with_claim_ref(volume: PersistentVolume, claim: PersistentVolumeClaim) -> PersistentVolume:
    if is_reserved_for(volume, claim) and volume.spec.claim_ref and volume.spec.claim_ref.uid:
        return volume
    reference = ObjectReference(
        api_version="v1",
        kind="PersistentVolumeClaim",
        namespace=claim.namespace,
        name=claim.name,
        uid=claim.uid,
        resource_version=claim.resource_version,
    )
    if not is_reserved_for(volume, claim):
        volume = volume.merge({"metadata": {"annotations": {BY_CONTROLLER: "yes"}}})
    return volume.replace(spec=volume.spec.replace(claim_ref=reference))


def _with_volume_name(
    claim: PersistentVolumeClaim, volume: PersistentVolume
) -> PersistentVolumeClaim:
    annotations = [COMPLETED] if claim.spec.volume_name else [COMPLETED, BY_CONTROLLER]
    if not (
        missing := {key: "yes" for key in annotations if key not in claim.metadata.annotations}
    ):
        return claim
    return claim.merge({"metadata": {"annotations": missing}, "spec": {"volumeName": volume.name}})


def bound_status(
    claim: PersistentVolumeClaim, volume: PersistentVolume
) -> PersistentVolumeClaimStatus:
    """Returns a bound claim's status. After binding, the resizer owns capacity and attributes."""
    status = claim.status.replace(phase="Bound", access_modes=volume.spec.access_modes)
    if claim.status.phase != "Bound":
        capacity = dict(volume.spec.capacity)
        with suppress(KeyError, ValueError):
            capacity["storage"] = Quantity(volume.metadata.annotations[_BEFORE_RESIZE])
        status = status.replace(capacity=capacity)
    if claim.status.phase == "Pending":
        attributes = volume.spec.volume_attributes_class_name
        status = status.replace(current_volume_attributes_class_name=attributes)
    return status


async def _set_claim_status(
    claim: PersistentVolumeClaim, status: PersistentVolumeClaimStatus, ctx: Context
) -> None:
    """Compares the status alone first, since it rarely changes and the claim may be large."""
    if status != claim.status:
        await ctx.set_status(claim, status)


async def set_unbound(claim: PersistentVolumeClaim, phase: str, ctx: Context) -> None:
    status = claim.status.replace(
        phase=phase, access_modes=None, capacity=None, current_volume_attributes_class_name=None
    )
    await _set_claim_status(claim, status, ctx)


async def set_phase(volume: PersistentVolume, phase: str, ctx: Context, message: str = "") -> None:
    if volume.status.phase != phase:
        await ctx.set_status(volume, volume.status.replace(phase=phase, message=message or None))


async def bind(claim: PersistentVolumeClaim, volume: PersistentVolume, ctx: Context) -> None:
    """Makes the four writes of a binding: the volume, its status, the claim and its status.

    A write that was already made is skipped, so an interrupted binding can be resumed. Each carries
    the resourceVersion that was read, so a volume cannot go to two claims.
    """
    if (reserved := _with_claim_ref(volume, claim)) is not volume:
        volume = await ctx.client.replace(reserved)
    await set_phase(volume, "Bound", ctx)
    if (completed := _with_volume_name(claim, volume)) is not claim:
        claim = await ctx.client.replace(completed)
    await _set_claim_status(claim, bound_status(claim, volume), ctx)


def claim_key(volume: PersistentVolume) -> list[str]:
    reference = volume.spec.claim_ref
    return [f"{reference.namespace}/{reference.name}"] if reference else []


VOLUMES_BY_CLAIM = Index(PersistentVolume, "claim", claim_key)
FREE_BY_CLASS = Index(PersistentVolume, "free", lambda v: [class_of(v)] if is_free(v) else [])
CLAIMS_BY_VOLUME = Index(PersistentVolumeClaim, "volume", lambda c: [c.spec.volume_name])
WAITING_BY_CLASS = Index(
    PersistentVolumeClaim, "waiting", lambda c: [] if is_bound(c) else [class_of(c)]
)


def volumes_reserved_for(claim: PersistentVolumeClaim, caches: Caches) -> list[PersistentVolume]:
    return caches[PersistentVolume].by_index(VOLUMES_BY_CLAIM.name, claim.key)


def keys_waiting_in(storage_class: str, caches: Caches) -> list[str]:
    found = caches[PersistentVolumeClaim].by_index(WAITING_BY_CLASS.name, storage_class)
    return [claim.key for claim in found]


def claim_keys_for(volume: PersistentVolume, caches: Caches) -> list[str]:
    naming = caches[PersistentVolumeClaim].by_index(CLAIMS_BY_VOLUME.name, volume.name)
    return [*claim_key(volume), *(claim.key for claim in naming)]
