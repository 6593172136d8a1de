"""Reconciles PersistentVolumes: sets their phase, and releases them when their claim is gone."""

from typing import Literal

from kcm_controllers.common.live import get_named
from kcm_controllers.storage import in_tree
from kcm_controllers.storage.binder import binding
from kcm_controllers.storage.binder.binding import BY_CONTROLLER, set_phase
from kcm_controllers.storage.binder.metrics import NO_PLUGIN, VolumeOperations
from kcm_controllers.storage.in_tree import migrated_volume
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import ObjectReference, PersistentVolume, PersistentVolumeClaim
from pyinformer.workqueue import ExponentialRateLimiter

_RECHECK_SECONDS = 15


def next_action(
    volume: PersistentVolume, claim: PersistentVolumeClaim | None
) -> Literal["release", "wait", "keep", "unbind"]:
    """Decides for a volume whose claimRef has a UID. `claim` is that claim, or None if gone."""
    if claim is None:
        return "release"
    if not claim.spec.volume_name:
        return "wait"
    if claim.spec.volume_name == volume.name:
        return "keep"
    # The claim is bound to another volume, so a volume provisioned for it was never used.
    was_provisioned = in_tree.PROVISIONED_BY in volume.metadata.annotations
    disposable = was_provisioned and volume.spec.persistent_volume_reclaim_policy == "Delete"
    return "release" if disposable else "unbind"


def unbound(volume: PersistentVolume) -> PersistentVolume:
    """Clears the claimRef. One that a user wrote stays as a reservation, without its UID."""
    if BY_CONTROLLER in volume.metadata.annotations:
        annotations = {BY_CONTROLLER: None}
        return volume.merge({"metadata": {"annotations": annotations}, "spec": {"claimRef": None}})
    return volume.merge({"spec": {"claimRef": {"uid": None}}})


def reclaim_warning(volume: PersistentVolume) -> tuple[str, str] | None:
    """Returns the Event's reason and message if reclaiming the volume needs an in-tree plug-in."""
    policy, annotations = volume.spec.persistent_volume_reclaim_policy, volume.metadata.annotations
    if policy == "Retain" or annotations.get(in_tree.MIGRATED_TO):
        return None
    if policy == "Recycle":
        return "VolumeFailedRecycle", in_tree.unsupported("recycling")
    provisioner = annotations.get(in_tree.PROVISIONED_BY)
    if volume.spec.csi is not None or (provisioner and not in_tree.is_in_tree(provisioner)):
        return None
    return "VolumeFailedDelete", in_tree.unsupported("deleting this volume")


def _has_no_deleter(volume: PersistentVolume) -> bool:
    """A CSI provisioner deletes an in-tree volume only if an annotation names it as the owner."""
    annotations = volume.metadata.annotations
    return (
        volume.spec.persistent_volume_reclaim_policy == "Delete"
        and in_tree.migration_of(volume.spec) not in (None, in_tree.PORTWORX)
        and not annotations.get(in_tree.PROVISIONED_BY)
        and in_tree.MIGRATED_TO not in annotations
    )


class VolumeReclaimer(Controller[PersistentVolume]):
    def __init__(self) -> None:
        claims = Watch(
            PersistentVolumeClaim,
            lambda claim, caches: [v.key for v in binding.volumes_reserved_for(claim, caches)],
        )
        super().__init__(
            PersistentVolume,
            name="persistentvolume-reclaimer",
            watches=[claims],
            indexes=[binding.VOLUMES_BY_CLAIM],
            rate_limiter=ExponentialRateLimiter(maximum=_RECHECK_SECONDS),
        )
        self._deletions = VolumeOperations()

    async def deleted(self, key: str, ctx: Context) -> None:
        self._deletions.succeeded(key)

    def _time_deletion(self, volume: PersistentVolume, is_due: bool) -> None:
        if is_due and volume.spec.persistent_volume_reclaim_policy == "Delete":
            provisioner = volume.metadata.annotations.get(in_tree.PROVISIONED_BY) or NO_PLUGIN
            self._deletions.start(
                volume.key, in_tree.DRIVERS.get(provisioner, provisioner), "delete"
            )
        else:
            self._deletions.end(volume.key)

    async def reconcile(self, volume: PersistentVolume, ctx: Context) -> None:
        if (migrated := migrated_volume(volume)) is not volume:
            await ctx.client.replace(migrated)
            return  # That write triggers another reconcile.
        reference, is_released = (
            volume.spec.claim_ref,
            volume.status.phase in ("Released", "Failed"),
        )
        self._time_deletion(volume, is_released)
        if reference is None or not reference.uid:
            await set_phase(volume, "Available", ctx)
            return
        if not reference.namespace or not reference.name:
            return  # A claim without a namespace or a name cannot be looked up.
        claim = ctx.caches[PersistentVolumeClaim].get(f"{reference.namespace}/{reference.name}")
        if claim is not None and claim.uid != reference.uid:
            claim = None
        if not is_released and next_action(volume, claim) in ("release", "unbind"):
            claim = await _live_claim(reference, ctx)
        match next_action(volume, claim):
            case "keep":
                await set_phase(volume, "Bound", ctx)
            case "unbind":
                await ctx.client.replace(unbound(volume))
            case "release" if not is_released:
                await set_phase(volume, "Released", ctx)
            case "release" if _has_no_deleter(volume):
                if volume.status.phase != "Failed":
                    message = f'error getting deleter volume plugin for volume "{volume.name}": '
                    message += "no volume plugin matched"
                    await set_phase(volume, "Failed", ctx, message)
                    self._deletions.failed(volume.key)
                    ctx.event(volume, "VolumeFailedDelete", message, warning=True)
            case "release" if warning := reclaim_warning(volume):
                ctx.event(volume, *warning, warning=True)


async def _live_claim(reference: ObjectReference, ctx: Context) -> PersistentVolumeClaim | None:
    """Reads the claim from the server, because releasing a volume can destroy its data."""
    claim = await get_named(ctx.client, PersistentVolumeClaim, reference.name, reference.namespace)
    if claim is None or claim.uid != reference.uid:
        return None
    ctx.requeue_after(_RECHECK_SECONDS)
    return claim
