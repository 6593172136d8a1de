"""Counts claimed devices towards extended resources, such as `requests.example.com/gpu`.

A pod that asks for such a resource is charged for it, and the scheduler then makes a claim for that
pod. That claim counts only for what it has beyond the pod's own charge.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.evaluators import BY_DEVICE_CLASS, DEVICES
from pyinformer.api.core.v1 import Pod
from pyinformer.api.resource.v1 import DeviceClass, ResourceClaim

_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"


def extended_usage(
    claims: Sequence[ResourceClaim],
    pod_at: Callable[[str], Pod | None],
    class_named: Callable[[str], DeviceClass | None],
    charge_of: Callable[[Pod | ResourceClaim], Amounts],
) -> Counter[str]:
    """Returns the usage of these claims, which are one namespace's, by the names in a quota."""
    usage, exempted = Counter[str](), set[str]()
    for claim in sorted(claims, key=lambda each: (each.metadata.creation_timestamp, each.name)):
        own = Counter[str]()
        for name, amount in charge_of(claim).items():
            if name.endswith(DEVICES) and (found := class_named(name.removesuffix(DEVICES))):
                own[f"{BY_DEVICE_CLASS}{found.name}"] += amount.value
                if found.spec.extended_resource_name:
                    own[f"requests.{found.spec.extended_resource_name}"] += amount.value
        # Anyone can write the annotation, so only a pod's first claim is set against its charge.
        if (pod := _pod_behind(claim, pod_at)) and pod.uid not in exempted:
            exempted.add(pod.uid)
            charged = charge_of(pod)
            own -= Counter({name: charged[name].value for name in own if name in charged})
        usage.update(own)
    return usage


def _pod_behind(claim: ResourceClaim, pod_at: Callable[[str], Pod | None]) -> Pod | None:
    owner = claim.controller_ref
    if owner is None or claim.metadata.annotations.get(_ANNOTATION) != "true":
        return None
    if (pod := pod_at(f"{claim.namespace}/{owner.name}")) is None or pod.uid != owner.uid:
        return None
    named = pod.status.extended_resource_claim_status
    return pod if named is None or named.resource_claim_name == claim.name else None
