"""Building a daemon pod: its template, plus tolerations, labels and affinity to one node."""

from kcm_controllers.common.placement import NODE_NAME_FIELD, required_affinity
from kcm_controllers.workloads.history.revisions import REVISION_LABEL
from kcm_controllers.workloads.pod_writes import pod_from_template
from pyinformer.api.apps.v1 import DaemonSet
from pyinformer.api.core.v1 import (
    Affinity,
    NodeAffinity,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    Pod,
    PodSpec,
    Toleration,
)

_GENERATION_ANNOTATION = "deprecated.daemonset.template.generation"
_GENERATION_LABEL = "pod-template-generation"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _toleration(condition: str, effect: str) -> Toleration:
    return Toleration(key=f"node.kubernetes.io/{condition}", operator="Exists", effect=effect)


_TOLERATED = (
    _toleration("not-ready", "NoExecute"),
    _toleration("unreachable", "NoExecute"),
    _toleration("disk-pressure", "NoSchedule"),
    _toleration("memory-pressure", "NoSchedule"),
    _toleration("pid-pressure", "NoSchedule"),
    _toleration("unschedulable", "NoSchedule"),
)
_NO_NETWORK = _toleration("network-unavailable", "NoSchedule")


def tolerations_of(spec: PodSpec) -> list[Toleration]:
    """Returns the template's tolerations and the standard ones that every daemon pod gets.

    A standard toleration replaces the same one in the template, which drops its
    `tolerationSeconds`.
    """

    def identity(toleration: Toleration) -> tuple[str, ...]:
        return toleration.key, toleration.operator, toleration.value, toleration.effect

    added = [*_TOLERATED, _NO_NETWORK] if spec.host_network else _TOLERATED
    standard = {identity(each): each for each in added}
    own = [standard.get(identity(each), each) for each in spec.tolerations]
    present = set(map(identity, own))
    return own + [each for each in added if identity(each) not in present]


def revision_labels(daemon_set: DaemonSet, revision_hash: str) -> dict[str, str]:
    """Returns the labels that a new pod gets. A pod with any one of them is up to date."""
    generation = daemon_set.metadata.annotations.get(_GENERATION_ANNOTATION)
    return {REVISION_LABEL: revision_hash} | ({_GENERATION_LABEL: generation} if generation else {})


def common_pod(daemon_set: DaemonSet, revision_hash: str) -> Pod:
    """Builds the part of the pod that is the same on every node."""
    template = daemon_set.spec.template
    additions = {
        "metadata": {"labels": revision_labels(daemon_set, revision_hash)},
        "spec": {
            "affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": None}}},
            "tolerations": tolerations_of(template.spec),
        },
    }
    return pod_from_template(template.merge(additions), daemon_set)


def pinned(pod: Pod, node: str) -> Pod:
    """Returns `pod` with a node affinity that makes the scheduler bind it to `node`.

    This replaces the template's required terms, which the node is known to satisfy.
    """
    name = NodeSelectorRequirement(key=NODE_NAME_FIELD, operator="In", values=[node])
    pin = NodeSelectorTerm(match_fields=[name])
    affinity = pod.spec.affinity or Affinity()
    required = (required_affinity(pod.spec) or NodeSelector()).replace(node_selector_terms=[pin])
    node_affinity = (affinity.node_affinity or NodeAffinity()).replace(
        required_during_scheduling_ignored_during_execution=required
    )
    affinity = affinity.replace(node_affinity=node_affinity)
    return pod.replace(spec=pod.spec.replace(affinity=affinity))


def node_of(pod: Pod) -> str | None:
    """Returns the node that the pod is bound to, or that its affinity names."""
    if pod.spec.node_name:
        return pod.spec.node_name
    required = required_affinity(pod.spec)
    for term in required.node_selector_terms if required else ():
        for field in term.match_fields:
            if field.key == NODE_NAME_FIELD and field.operator == "In":
                return field.values[0] if len(field.values) == 1 else None
    return None
