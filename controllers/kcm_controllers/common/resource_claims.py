"""Reads the references between pods and ResourceClaims.

A pod may name 30,000 claims, so its entries are decoded from JSON in one pass.
"""

import msgspec

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished, is_terminating
from pyinformer import Index
from pyinformer.api.core.v1 import Pod, PodSpec
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimConsumerReference


class Entry(msgspec.Struct, rename="camel", gc=False):
    """An item of a pod's `resourceClaims` or `resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class _Section(msgspec.Struct, rename="camel", gc=False):
    resource_claims: list[Entry] | None = None
    resource_claim_statuses: list[Entry] | None = None


_decode = msgspec.json.Decoder(_Section).decode


def entries_of(pod: Pod) -> list[Entry]:
    return _entries(pod.spec) if _has_entries(pod.spec) else []


def _entries(spec: PodSpec) -> list[Entry]:
    return _decode(spec.to_json()).resource_claims or []


@per_version
def _has_entries(spec: PodSpec) -> bool:
    return bool(_entries(spec))


def generated_names(pod: Pod) -> dict[str, str | None]:
    """Maps each entry to the claim that the pod's status names, or to None if none is needed."""
    statuses = _decode(pod.status.to_json()).resource_claim_statuses or []
    return {each.name: each.resource_claim_name for each in statuses}


def claim_keys(pod: Pod) -> list[str]:
    if not (entries := entries_of(pod)):
        return []
    generated = generated_names(pod)
    names = dict.fromkeys(each.resource_claim_name or generated.get(each.name) for each in entries)
    return [f"{pod.namespace}/{name}" for name in names if name]


def extended_claim_name(pod: Pod) -> str | None:
    """Returns the claim that the scheduler made for the pod's extended resources, if any."""
    made = pod.status.extended_resource_claim_status
    return made.resource_claim_name if made else None


def names_claim(pod: Pod, claim: ResourceClaim) -> bool:
    """A claim that was made for a pod counts only if that pod owns it."""
    if any(each.resource_claim_name == claim.name for each in entries_of(pod)):
        return True
    is_owned = claim.controller_ref is not None and claim.controller_ref.uid == pod.uid
    return is_owned and claim.name in (extended_claim_name(pod), *generated_names(pod).values())


def template_keys(pod: Pod) -> list[str]:
    names = dict.fromkeys(each.resource_claim_template_name for each in entries_of(pod))
    return [f"{pod.namespace}/{name}" for name in names if name]


def is_done(pod: Pod) -> bool:
    """Returns whether the pod has finished, or was deleted before it was scheduled."""
    return has_finished(pod) or (is_terminating(pod) and not pod.spec.node_name)


def has_admin_access(claim: ResourceClaim) -> bool:
    return any(each.exactly and each.exactly.admin_access for each in claim.spec.devices.requests)


def is_pod(consumer: ResourceClaimConsumerReference) -> bool:
    return not consumer.api_group and consumer.resource == "pods"


CLAIMS_BY_CONSUMER = Index(
    ResourceClaim, "consumers", lambda claim: [each.uid for each in claim.status.reserved_for]
)
