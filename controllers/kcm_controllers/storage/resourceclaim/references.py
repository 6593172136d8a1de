"""Reads the references between pods and ResourceClaims.

A pod may name 30,000 claims, so its entries are decoded from JSON in one pass.
"""

import msgspec

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished, is_terminating
from pyinformer.api.core.v1 import Pod, PodSpec
from pyinformer.api.resource.v1 import ResourceClaimConsumerReference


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


def template_keys(pod: Pod) -> list[str]:
    names = dict.fromkeys(each.resource_claim_template_name for each in entries_of(pod))
    return [f"{pod.namespace}/{name}" for name in names if name]


def is_done(pod: Pod) -> bool:
    """Returns whether the pod has finished, or was deleted before it was scheduled."""
    return has_finished(pod) or (is_terminating(pod) and not pod.spec.node_name)


def is_pod(consumer: ResourceClaimConsumerReference) -> bool:
    return not consumer.api_group and consumer.resource == "pods"
