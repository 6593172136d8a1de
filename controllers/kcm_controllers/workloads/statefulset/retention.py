"""Which owner a claim gets under `persistentVolumeClaimRetentionPolicy`.

The controller never deletes a claim; the garbage collector does, once the claim's owner is gone.
Writing an owner reference here is therefore a decision to delete data.
"""

from kcm_controllers.workloads.statefulset.identity import ordinal_of, wanted_ordinals
from pyinformer.api import Resource, owner_reference
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.api.meta.v1 import OwnerReference


def deletes_when_scaled(stateful_set: StatefulSet) -> bool:
    policy = stateful_set.spec.persistent_volume_claim_retention_policy
    return policy is not None and policy.when_scaled == "Delete"


def _deletes_when_deleted(stateful_set: StatefulSet) -> bool:
    policy = stateful_set.spec.persistent_volume_claim_retention_policy
    return policy is not None and policy.when_deleted == "Delete"


def deletes_claims_with_pod(stateful_set: StatefulSet, pod: Pod) -> bool:
    """Whether the pod is being scaled away, and the policy deletes its claims with it."""
    scaled_away = ordinal_of(pod) not in wanted_ordinals(stateful_set)
    return scaled_away and deletes_when_scaled(stateful_set)


def fate_of_claims(stateful_set: StatefulSet, pod: Pod) -> object:
    """Returns all that decides which owner the pod's claims get."""
    with_pod = deletes_claims_with_pod(stateful_set, pod)
    return with_pod, _deletes_when_deleted(stateful_set), stateful_set.metadata.deletion_timestamp


def has_stale_owner(claim: PersistentVolumeClaim, owner: Resource) -> bool:
    """Whether an earlier object with `owner`'s name owns the claim, which is then garbage."""
    kind = owner.resource_type
    return any(
        (each.api_version, each.kind, each.name) == (kind.api_version, kind.kind, owner.name)
        and each.uid != owner.uid
        for each in claim.metadata.owner_references
    )


def _is_left_over(claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod) -> bool:
    return has_stale_owner(claim, stateful_set) or has_stale_owner(claim, pod)


def has_conflicting_owner(
    claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod
) -> bool:
    """Whether a Delete policy must be ignored, because the claim belongs to another owner."""
    if not (deletes_when_scaled(stateful_set) or _deletes_when_deleted(stateful_set)):
        return False
    controller = claim.controller_ref
    foreign = controller is not None and controller.uid not in (stateful_set.uid, pod.uid)
    return foreign or _is_left_over(claim, stateful_set, pod)


def _policy_owners(
    claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod
) -> list[OwnerReference]:
    if has_conflicting_owner(claim, stateful_set, pod):
        return []
    if deletes_claims_with_pod(stateful_set, pod):
        return [owner_reference(pod)]
    return [owner_reference(stateful_set)] if _deletes_when_deleted(stateful_set) else []


def with_policy_owner(
    claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod
) -> PersistentVolumeClaim | None:
    """Returns the claim with the owner that the policy requires, or None if it already has it.

    References to objects other than this StatefulSet and this pod are never changed.
    """
    if _is_left_over(claim, stateful_set, pod):
        return None
    references, uids = claim.metadata.owner_references, (stateful_set.uid, pod.uid)
    due = _policy_owners(claim, stateful_set, pod)
    present = [(each.uid, bool(each.controller)) for each in references if each.uid in uids]
    if present == [(each.uid, True) for each in due]:
        return None
    others = [each for each in references if each.uid not in uids]
    return claim.replace(metadata=claim.metadata.replace(owner_references=others + due))
