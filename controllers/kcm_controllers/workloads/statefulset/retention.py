"""Who owns a claim. The controller deletes none: the garbage collector does, once its owner goes.

So a reference written here is a decision to delete data.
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


def goes_with_pod(stateful_set: StatefulSet, pod: Pod) -> bool:
    """Whether the policy has this pod's claims deleted along with it."""
    scaled_away = ordinal_of(pod) not in wanted_ordinals(stateful_set)
    return scaled_away and deletes_when_scaled(stateful_set)


def belongs_to_namesake(claim: PersistentVolumeClaim, owner: Resource) -> bool:
    """Whether an earlier object of this name owns it, so that it is about to be collected."""
    kind = owner.resource_type
    return any(
        (each.api_version, each.kind, each.name) == (kind.api_version, kind.kind, owner.name)
        and each.uid != owner.uid
        for each in claim.metadata.owner_references
    )


def _is_left_over(claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod) -> bool:
    return belongs_to_namesake(claim, stateful_set) or belongs_to_namesake(claim, pod)


def is_disputed(claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod) -> bool:
    """Whether the policy would have it deleted some day, and must yield to another owner."""
    if not (deletes_when_scaled(stateful_set) or _deletes_when_deleted(stateful_set)):
        return False
    controller = claim.controller_ref
    foreign = controller is not None and controller.uid not in (stateful_set.uid, pod.uid)
    return foreign or _is_left_over(claim, stateful_set, pod)


def _due(claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod) -> list[OwnerReference]:
    if is_disputed(claim, stateful_set, pod):
        return []
    if goes_with_pod(stateful_set, pod):
        return [owner_reference(pod)]
    return [owner_reference(stateful_set)] if _deletes_when_deleted(stateful_set) else []


def with_due_owner(
    claim: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod
) -> PersistentVolumeClaim | None:
    """The claim with the owner that the policy calls for, or None if it needs no change.

    References to anything but this very set and pod are never touched.
    """
    if _is_left_over(claim, stateful_set, pod):
        return None
    references, uids = claim.metadata.owner_references, (stateful_set.uid, pod.uid)
    due = _due(claim, stateful_set, pod)
    present = [(each.uid, bool(each.controller)) for each in references if each.uid in uids]
    if present == [(each.uid, True) for each in due]:
        return None
    others = [each for each in references if each.uid not in uids]
    return claim.replace(metadata=claim.metadata.replace(owner_references=others + due))
