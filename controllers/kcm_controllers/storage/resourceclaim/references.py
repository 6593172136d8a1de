"""How pods and ResourceClaims refer to each other."""

from kcm_controllers.workloads.pods import has_finished, is_terminating
from pyinformer.api.core.v1 import Pod, PodResourceClaim
from pyinformer.api.resource.v1 import ResourceClaimConsumerReference


def name_of_claim(pod: Pod, entry: PodResourceClaim) -> str | None:
    """None for a template's claim that the pod's status does not name."""
    made = (
        s.resource_claim_name for s in pod.status.resource_claim_statuses if s.name == entry.name
    )
    return entry.resource_claim_name or next(made, None)


def is_done(pod: Pod) -> bool:
    """Whether it runs no more, or never will."""
    return has_finished(pod) or (is_terminating(pod) and not pod.spec.node_name)


def is_pod(consumer: ResourceClaimConsumerReference) -> bool:
    return not consumer.api_group and consumer.resource == "pods"
