"""Delays the deletion of a PersistentVolumeClaim while a scheduled pod uses it."""

from kcm_controllers.common.live import deletion_of
from kcm_controllers.storage.claim_users import ClaimUsers, Use, use_of
from kcm_controllers.storage.pod_claims import claim_keys, claims_of
from kcm_controllers.storage.protection import ProtectionController, is_being_deleted
from pyinformer import Context, Index, Watch
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches


def _is_shut_down(pod: Pod) -> bool:
    return is_being_deleted(pod) and pod.metadata.deletion_grace_period_seconds == 0


def _uses_by(pod: Pod) -> list[Use]:
    """A finished pod still uses its claims.

    An unscheduled one cannot start on a terminating claim.
    """
    if not pod.spec.node_name:
        return []
    return [
        use_of(pod, name, is_ephemeral)
        for name, is_ephemeral in claims_of(pod).items()
        # The pod's own deletion may be waiting for its ephemeral claim to go.
        if not (is_ephemeral and _is_shut_down(pod))
    ]


def _may_have_released(old: Pod | None, new: Pod | None) -> bool:
    return old is not None and (new is None or new.uid != old.uid or _is_shut_down(new))


def _waiting_claims(pod: Pod, caches: Caches) -> list[str]:
    claims = caches[PersistentVolumeClaim]
    if not claims.count_by_index(_TERMINATING.name, pod.namespace):
        return []
    return [key for key in claim_keys(pod) if is_being_deleted(claims.get(key))]


_PODS_BY_USE = Index(Pod, "claim-uses", _uses_by)
_TERMINATING = Index(
    PersistentVolumeClaim, "going", lambda c: [c.namespace] if is_being_deleted(c) else []
)


class ClaimProtectionController(ProtectionController[PersistentVolumeClaim]):
    finalizer = "kubernetes.io/pvc-protection"

    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="pvc-protection-controller",
            watches=[Watch(Pod, _waiting_claims, when=_may_have_released)],
            indexes=[_PODS_BY_USE, _TERMINATING],
            workers=10,
        )
        self._users = ClaimUsers(_PODS_BY_USE, _TERMINATING, deletion_of)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._users.forget(key)

    async def is_in_use(self, claim: PersistentVolumeClaim, ctx: Context) -> bool:
        return await self._users.is_in_use(claim, ctx)
