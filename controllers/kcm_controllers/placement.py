"""Which nodes suit a pod: node selectors, required node affinity, taints and tolerations."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from pyinformer.api import Selector
from pyinformer.api.core.v1 import (
    Node,
    NodeSelector,
    NodeSelectorRequirement,
    PodSpec,
    Taint,
    Toleration,
)
from pyinformer.api.meta.v1 import LabelSelector

NODE_NAME_FIELD = "metadata.name"


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    """An empty key or effect stands for any. `tolerationSeconds` plays no part in matching."""
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("", "Equal"):
        return toleration.value == taint.value
    return toleration.operator == "Exists"


def untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> list[Taint]:
    return [taint for taint in taints if not any(tolerates(each, taint) for each in tolerations)]


def required_affinity(spec: PodSpec) -> NodeSelector | None:
    affinity = spec.affinity and spec.affinity.node_affinity
    return affinity.required_during_scheduling_ignored_during_execution if affinity else None


def _name_meets(name: str, requirement: NodeSelectorRequirement) -> bool:
    if len(requirement.values) != 1:
        return False
    value = name if requirement.key == NODE_NAME_FIELD else ""
    return requirement.operator == ("In" if value == requirement.values[0] else "NotIn")


class NodeMatcher:
    """A pod's `nodeName`, `nodeSelector` and required node affinity, read once for many nodes."""

    def __init__(self, spec: PodSpec) -> None:
        self._name = spec.node_name
        self._labels = spec.node_selector.items()
        required = required_affinity(spec)
        self._has_affinity = required is not None
        # A term that is empty or malformed matches no node, and the others still count.
        self._terms: list[tuple[Selector, Sequence[NodeSelectorRequirement]]] = []
        for term in required.node_selector_terms if required else ():
            if term.match_expressions or term.match_fields:
                with suppress(ValueError):
                    labels = LabelSelector.from_dict({"matchExpressions": term.match_expressions})
                    self._terms.append((Selector(labels), term.match_fields))

    def matches(self, node: Node) -> bool:
        labels = node.metadata.labels
        if self._name not in ("", node.name) or not self._labels <= labels.items():
            return False
        return not self._has_affinity or any(
            selector.matches(labels) and all(_name_meets(node.name, each) for each in fields)
            for selector, fields in self._terms
        )
