"""Says who is to expand a claim whose request has grown. A CSI resizer does the work."""

from kcm_controllers.storage import in_tree
from pyinformer import Context, Controller
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim

_RESIZER = "volume.kubernetes.io/storage-resizer"
_LOOK_AGAIN_SECONDS = 60


def _growth(claim: PersistentVolumeClaim | None) -> Quantity | None:
    """The size that a bound claim asks for, if it has less."""
    if claim is None or claim.status.phase != "Bound":
        return None
    wanted = claim.spec.resources.requests.get("storage")
    has = claim.status.capacity.get("storage", Quantity(0))
    return wanted if wanted is not None and wanted > has else None


class ExpandController(Controller[PersistentVolumeClaim]):
    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="volume_expand",
            when=lambda old, new: _growth(old) != _growth(new),
            reads=[PersistentVolume],
            workers=10,
        )

    async def reconcile(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        if _growth(claim) is None:
            return
        volume = ctx.caches[PersistentVolume].get(claim.spec.volume_name)
        if volume is None or not _is_bound_to(volume, claim):
            volume = await ctx.client.get(PersistentVolume, claim.spec.volume_name)
        if not _is_bound_to(volume, claim):
            ctx.requeue_after(_LOOK_AGAIN_SECONDS)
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
    """A CSI resizer takes an in-tree volume only if its claim names that resizer."""
    waiting = "waiting for external resizer to expand the pvc"
    ctx.event(
        claim, "ExternalExpanding", f"CSI migration enabled for {migration.plugin}; {waiting}"
    )
    if claim.metadata.annotations.get(_RESIZER) != migration.driver:
        # The stock role may write only the status, which takes annotations too.
        named = claim.merge({"metadata": {"annotations": {_RESIZER: migration.driver}}})
        await ctx.client.replace(named, subresource="status")
