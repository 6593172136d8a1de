"""Holds up the deletion of a claim that a scheduled pod uses."""

from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, claim_keys, claim_name, was_made_for
from kcm_controllers.storage.protection import ProtectionController, is_going
from pyinformer import Context, Watch
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches

# A pod that only the server knew of may leave no trace in a cache that had to list again.
_LOOK_AGAIN_SECONDS = 30


def _has_let_go(pod: Pod) -> bool:
    return is_going(pod) and pod.metadata.deletion_grace_period_seconds == 0


def uses(pod: Pod, claim: PersistentVolumeClaim) -> bool:
    """A pod that has ended counts too. One with no node never starts on a claim that is going."""
    if not pod.spec.node_name:
        return False
    return any(
        # An ephemeral claim may be what its pod's own deletion is waiting for.
        volume.ephemeral is None or (was_made_for(claim, pod) and not _has_let_go(pod))
        for volume in pod.spec.volumes
        if claim_name(pod, volume) == claim.name
    )


def _waiting_claims(pod: Pod, caches: Caches) -> list[str]:
    return [key for key in claim_keys(pod) if is_going(caches[PersistentVolumeClaim].get(key))]


class ClaimProtectionController(ProtectionController[PersistentVolumeClaim]):
    finalizer = "kubernetes.io/pvc-protection"

    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="pvc-protection-controller",
            watches=[Watch(Pod, _waiting_claims, when=lambda _, new: not new or _has_let_go(new))],
            indexes=[PODS_BY_CLAIM],
            workers=1,
        )

    async def is_in_use(self, claim: PersistentVolumeClaim, ctx: Context) -> bool:
        if any(uses(pod, claim) for pod in ctx.caches[Pod].by_index(PODS_BY_CLAIM.name, claim.key)):
            return True
        async for page in ctx.client.pages(Pod, namespace=claim.namespace):
            if any(uses(pod, claim) for pod in page):
                ctx.requeue_after(_LOOK_AGAIN_SECONDS)
                return True
        return False
