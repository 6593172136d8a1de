"""The four writes of a binding. Each is skipped if it has been made, so any cut can be resumed,
and each carries the version that was read, so a volume cannot be given away twice."""

from contextlib import suppress

from kcm_controllers.storage.binder.matching import is_meant_for
from pyinformer import Context
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import (
    ObjectReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeClaimStatus,
)

COMPLETED = "pv.kubernetes.io/bind-completed"
BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_BEFORE_RESIZE = "volume.alpha.kubernetes.io/pre-resize-capacity"


def is_bound(claim: PersistentVolumeClaim) -> bool:
    """The phase only follows this."""
    return COMPLETED in claim.metadata.annotations


def _pointing_at_claim(volume: PersistentVolume, claim: PersistentVolumeClaim) -> PersistentVolume:
    if is_meant_for(volume, claim) and volume.spec.claim_ref and volume.spec.claim_ref.uid:
        return volume
    reference = ObjectReference(
        api_version="v1",
        kind="PersistentVolumeClaim",
        namespace=claim.namespace,
        name=claim.name,
        uid=claim.uid,
        resource_version=claim.resource_version,
    )
    if not is_meant_for(volume, claim):
        volume = volume.merge({"metadata": {"annotations": {BY_CONTROLLER: "yes"}}})
    return volume.replace(spec=volume.spec.replace(claim_ref=reference))


def _pointing_at_volume(
    claim: PersistentVolumeClaim, volume: PersistentVolume
) -> PersistentVolumeClaim:
    marks = [COMPLETED] if claim.spec.volume_name else [COMPLETED, BY_CONTROLLER]
    if not (missing := {mark: "yes" for mark in marks if mark not in claim.metadata.annotations}):
        return claim
    return claim.merge({"metadata": {"annotations": missing}, "spec": {"volumeName": volume.name}})


def bound_status(
    claim: PersistentVolumeClaim, volume: PersistentVolume
) -> PersistentVolumeClaimStatus:
    """Once it is bound, its capacity and attributes are the resizer's to report."""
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
    """Most reconciles change nothing, and this spares them comparing the rest of a large claim."""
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
    if (pointing := _pointing_at_claim(volume, claim)) is not volume:
        volume = await ctx.client.replace(pointing)
    await set_phase(volume, "Bound", ctx)
    if (completed := _pointing_at_volume(claim, volume)) is not claim:
        claim = await ctx.client.replace(completed)
    await _set_claim_status(claim, bound_status(claim, volume), ctx)
