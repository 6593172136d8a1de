"""Says who is to expand a claim whose request has grown. A CSI resizer does the work."""

from kcm_controllers.storage import in_tree
from pyinformer import Context, Controller
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim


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
        name = claim.spec.volume_name
        volume = ctx.caches[PersistentVolume].get(name) or await ctx.client.get(
            PersistentVolume, name
        )
        if volume.spec.claim_ref is None or volume.spec.claim_ref.uid != claim.uid:
            return
        if source := in_tree.source_among(volume.spec, [*in_tree.MIGRATED, "flexVolume"]):
            message = in_tree.unsupported(f"expanding a volume of type {source}")
            ctx.event(claim, "VolumeResizeFailed", message, warning=True)
        else:
            message = "waiting for an external controller to expand this PVC"
            ctx.event(claim, "ExternalExpanding", message)
