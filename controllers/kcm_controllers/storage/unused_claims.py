"""Keeps a bound PersistentVolumeClaim's `Unused` condition, whose time tells since when it is."""

from kcm_controllers.common.writes import report_status
from kcm_controllers.storage.claim_users import ClaimUsers, Use, use_of
from kcm_controllers.storage.pod_claims import claim_keys, claims_of, has_storage, needs_volumes
from kcm_controllers.storage.protection import is_being_deleted
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api import find_condition, set_condition
from pyinformer.api.core.v1 import PersistentVolumeClaim, PersistentVolumeClaimCondition, Pod
from pyinformer.runtime import Caches

_UNUSED = PersistentVolumeClaimCondition(
    type="Unused",
    status="True",
    reason="NoPodsUsingPVC",
    message="No pods are currently referencing this PVC",
)
_USED = _UNUSED.replace(
    status="False", reason="PodUsingPVC", message="A pod is currently referencing this PVC"
)


def _is_user(pod: Pod | None) -> bool:
    """A pod counts from its creation, scheduled or not, until its containers have stopped."""
    return pod is not None and has_storage(pod.spec) and needs_volumes(pod)


def _uses_by(pod: Pod) -> list[Use]:
    return [use_of(pod, *each) for each in claims_of(pod).items()] if _is_user(pod) else []


def _began_or_ended(old: Pod | None, new: Pod | None) -> bool:
    return (old.uid if old and _is_user(old) else "") != (new.uid if new and _is_user(new) else "")


def _existing_claims(pod: Pod, caches: Caches) -> list[str]:
    return [key for key in claim_keys(pod) if key in caches[PersistentVolumeClaim]]


def _is_tracked(claim: PersistentVolumeClaim) -> bool:
    return claim.status.phase == "Bound" and not is_being_deleted(claim)


def _is_marked(claim: PersistentVolumeClaim, condition: PersistentVolumeClaimCondition) -> bool:
    found = find_condition(claim.status.conditions, condition.type)
    return found is not None and found.status == condition.status


_PODS_BY_USE = Index(Pod, "running-claim-uses", _uses_by)
_NOT_MARKED_UNUSED = Index(
    PersistentVolumeClaim,
    "not-marked-unused",
    lambda claim: (
        [claim.namespace] if _is_tracked(claim) and not _is_marked(claim, _UNUSED) else []
    ),
)


class UnusedClaimController(Controller[PersistentVolumeClaim]):
    def __init__(self) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="unused-claim-controller",
            watches=[Watch(Pod, _existing_claims, when=_began_or_ended)],
            indexes=[_PODS_BY_USE, _NOT_MARKED_UNUSED],
            workers=10,
        )
        self._users = ClaimUsers(
            _PODS_BY_USE, _NOT_MARKED_UNUSED, lambda claim: claim.resource_version
        )

    async def deleted(self, key: str, ctx: Context) -> None:
        self._users.forget(key)

    async def reconcile(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        if not _is_tracked(claim):
            return
        if _is_marked(claim, _UNUSED):
            is_used = self._users.has_cached_user(claim, ctx.caches)
        else:
            is_used = await self._users.is_in_use(claim, ctx)
        self._users.forget(claim.key)
        if not _is_marked(claim, wanted := _USED if is_used else _UNUSED):
            conditions = set_condition(claim.status.conditions, wanted, ctx.now())
            await report_status(ctx, claim, claim.status.replace(conditions=conditions))
