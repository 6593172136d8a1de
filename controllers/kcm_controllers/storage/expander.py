"""Hands a claim whose requested size has grown to its CSI resizer, which expands the volume."""

from kcm_controllers.storage import in_tree
from pyinformer import Context, Controller
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim

_RESIZER = "volume.kubernetes.io/storage-resizer"
_RECHECK_SECONDS = 60


def _pending_size(claim: PersistentVolumeClaim | None) -> Quantity | None:
    """Returns the size that a bound claim requests, if that exceeds its capacity."""
    if claim is None or claim.status.phase != "Bound":
        return None
    wanted = claim.spec.resources.requests.get("storage")
    capacity = claim.status.capacity.get("storage", Quantity(0))
    return wanted if wanted is not None and wanted > capacity else None


class ExpandController(Controller[PersistentVolumeClaim]):
    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="volume_expand",
            when=lambda old, new: _pending_size(old) != _pending_size(new),
            reads=[PersistentVolume],
            workers=10,
        )

    async def reconcile(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        if _pending_size(claim) is None:
            return
        volume = ctx.caches[PersistentVolume].get(claim.spec.volume_name)
        if volume is None or not _is_bound_to(volume, claim):
            volume = await ctx.client.get(PersistentVolume, claim.spec.volume_name)
        if not _is_bound_to(volume, claim):
            ctx.requeue_after(_RECHECK_SECONDS)
        elif migration := in_tree.migration_of(volume.spec):
            await _name_resizer(claim, migration, ctx)
        elif volume.spec.flex_volume:
            message = in_tree.unsupported("expanding a volume of type flexVolume")
            ctx.event(claim, "VolumeResizeFailed", message, warning=True)
        else:
            message = "waiting for an external controller to expand this PVC"
            ctx.event(claim, "ExternalExpanding", message)


def _is_bound_to(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return volume.spec.claim_ref is not None and volume.spec.claim_ref.uid == claim.uid


async def _name_resizer(
    claim: PersistentVolumeClaim, migration: in_tree.Migration, ctx: Context
) -> None:
    """A CSI resizer expands an in-tree volume only if the claim's annotation names that resizer."""
    waiting = "waiting for external resizer to expand the pvc"
    ctx.event(
        claim, "ExternalExpanding", f"CSI migration enabled for {migration.plugin}; {waiting}"
    )
    if claim.metadata.annotations.get(_RESIZER) != migration.driver:
        # The default role may write only the status subresource, which accepts annotations too.
        patch = {"metadata": {"uid": claim.uid, "annotations": {_RESIZER: migration.driver}}}
        await ctx.client.patch(
            PersistentVolumeClaim,
            claim.name,
            patch,
            namespace=claim.namespace,
            subresource="status",
        )
