"""A volume's side of binding: its phase, and what becomes of it after its claim."""

from typing import Literal

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.binder import lookups
from kcm_controllers.storage.binder.binding import BY_CONTROLLER, set_phase
from kcm_controllers.storage.binder.migration import migrated_volume
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import ObjectReference, PersistentVolume, PersistentVolumeClaim
from pyinformer.client import NotFound
from pyinformer.workqueue import ExponentialRateLimiter

_LOOK_AGAIN_SECONDS = 15


def fate(
    volume: PersistentVolume, claim: PersistentVolumeClaim | None
) -> Literal["release", "wait", "keep", "unbind"]:
    """Of a volume that names a claim by UID. `claim` is that one, if it exists."""
    if claim is None:
        return "release"
    if not claim.spec.volume_name:
        return "wait"
    if claim.spec.volume_name == volume.name:
        return "keep"
    # The claim took another. A volume that was made for it was never used.
    was_made = in_tree.PROVISIONED_BY in volume.metadata.annotations
    disposable = was_made and volume.spec.persistent_volume_reclaim_policy == "Delete"
    return "release" if disposable else "unbind"


def unbound(volume: PersistentVolume) -> PersistentVolume:
    """A reservation that someone made by hand stays, without its UID."""
    if BY_CONTROLLER in volume.metadata.annotations:
        annotations = {BY_CONTROLLER: None}
        return volume.merge({"metadata": {"annotations": annotations}, "spec": {"claimRef": None}})
    return volume.merge({"spec": {"claimRef": {"uid": None}}})


def reclaim_warning(volume: PersistentVolume) -> tuple[str, str] | None:
    """The reason and the message, unless the volume is retained or an external deleter's."""
    policy, annotations = volume.spec.persistent_volume_reclaim_policy, volume.metadata.annotations
    if policy == "Retain" or annotations.get(in_tree.MIGRATED_TO):
        return None
    if policy == "Recycle":
        return "VolumeFailedRecycle", in_tree.unsupported("recycling")
    maker = annotations.get(in_tree.PROVISIONED_BY)
    if volume.spec.csi is not None or (maker and not in_tree.is_in_tree(maker)):
        return None
    return "VolumeFailedDelete", in_tree.unsupported("deleting this volume")


def _has_no_deleter(volume: PersistentVolume) -> bool:
    """A CSI provisioner deletes an in-tree volume only if an annotation gives it the volume."""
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
            lambda claim, caches: [v.key for v in lookups.volumes_meant_for(claim, caches)],
        )
        super().__init__(
            PersistentVolume,
            name="persistentvolume-reclaimer",
            watches=[claims],
            indexes=[lookups.VOLUMES_BY_CLAIM],
            rate_limiter=ExponentialRateLimiter(maximum=_LOOK_AGAIN_SECONDS),
        )

    async def reconcile(self, volume: PersistentVolume, ctx: Context) -> None:
        if (migrated := migrated_volume(volume)) is not volume:
            await ctx.client.replace(migrated)
            return  # That write brings the volume back here.
        meant = volume.spec.claim_ref
        if meant is None or not meant.uid:
            await set_phase(volume, "Available", ctx)
            return
        if not meant.namespace or not meant.name:
            return  # There is no asking whether such a claim exists.
        is_released = volume.status.phase in ("Released", "Failed")
        claim = ctx.caches[PersistentVolumeClaim].get(f"{meant.namespace}/{meant.name}")
        if claim is None or claim.uid != meant.uid:
            claim = None if is_released else await _live_claim(meant, ctx)
        match fate(volume, claim):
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
                    ctx.event(volume, "VolumeFailedDelete", message, warning=True)
            case "release" if warning := reclaim_warning(volume):
                ctx.event(volume, *warning, warning=True)


async def _live_claim(meant: ObjectReference, ctx: Context) -> PersistentVolumeClaim | None:
    """A provisioner destroys what is released, so only the server can say that a claim is gone."""
    try:
        claim = await ctx.client.get(PersistentVolumeClaim, meant.name, namespace=meant.namespace)
    except NotFound:
        return None
    if claim.uid != meant.uid:
        return None
    ctx.requeue_after(_LOOK_AGAIN_SECONDS)
    return claim
