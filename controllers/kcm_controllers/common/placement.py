"""Which nodes suit a pod: node selectors, required node affinity, taints and tolerations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

from pyinformer.api import Selector
from pyinformer.api.core.v1 import (
    Node,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    PodSpec,
    Taint,
    Toleration,
)
from pyinformer.api.meta.v1 import LabelSelector

NODE_NAME_FIELD = "metadata.name"

_IndexKey = tuple[str, ...]
"""A key under which terms are indexed: `(label, value)`, `(label,)`, `("", node name)` or `()`."""


class Tolerations:
    """A pod's tolerations, indexed so that a taint is not compared with each of them."""

    def __init__(self, tolerations: Iterable[Toleration]) -> None:
        self._first: dict[tuple[str, str, str | None], tuple[int, Toleration]] = {}
        for position, each in enumerate(tolerations):
            if each.operator in ("", "Equal", "Exists"):
                value = None if each.operator == "Exists" else each.value
                self._first.setdefault((each.key, each.effect, value), (position, each))

    def of(self, taint: Taint) -> Toleration | None:
        """Returns the first toleration that matches `taint`. An empty key or effect matches any."""
        patterns = product((taint.key, ""), (taint.effect, ""), (taint.value, None))
        found = min(filter(None, map(self._first.get, patterns)), default=None)
        return found[1] if found else None


def required_affinity(spec: PodSpec) -> NodeSelector | None:
    affinity = spec.affinity and spec.affinity.node_affinity
    return affinity.required_during_scheduling_ignored_during_execution if affinity else None


def _name_meets(name: str, requirement: NodeSelectorRequirement) -> bool:
    if len(requirement.values) != 1:
        return False
    value = name if requirement.key == NODE_NAME_FIELD else ""
    return requirement.operator == ("In" if value == requirement.values[0] else "NotIn")


class _Term:
    """A node selector term, which is parsed when it is first tried on a node."""

    def __init__(self, term: NodeSelectorTerm) -> None:
        self._term = term

    @cached_property
    def _selector(self) -> Selector | None:
        expressions = self._term.to_dict().get("matchExpressions")
        with suppress(ValueError):
            return Selector(LabelSelector.from_dict({"matchExpressions": expressions}))
        return None  # A malformed term matches no node, and the others still count.

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        selector = self._selector
        if selector is None or not selector.matches(labels):
            return False
        return all(_name_meets(name, each) for each in self._term.match_fields)


def _index_keys(term: dict[str, Any]) -> list[_IndexKey]:
    """Returns keys of which a node must have one to match the term. Every node has `()`."""
    for field in term.get("matchFields") or ():
        if (field["key"], field["operator"]) == (NODE_NAME_FIELD, "In"):
            return [("", name) for name in field.get("values") or ()]
    expressions = term.get("matchExpressions") or ()
    for each in expressions:
        if each["operator"] == "In":
            return [(each["key"], value) for value in set(each.get("values") or ())]
    present = (each["key"] for each in expressions if each["operator"] in ("Exists", "Gt", "Lt"))
    return [next(((key,) for key in present), ())]


class NodeMatcher:
    """A pod's `nodeName`, `nodeSelector` and required node affinity, read once for many nodes."""

    def __init__(self, spec: PodSpec) -> None:
        self._name = spec.node_name
        self._labels = spec.node_selector.items()
        required = required_affinity(spec)
        self._has_affinity = required is not None
        self.label_keys = set(spec.node_selector)
        """The node labels that can affect the result of `matches`."""
        self._terms: defaultdict[_IndexKey, list[_Term]] = defaultdict(list)
        for each in required.node_selector_terms if required else ():
            members, term = each.to_dict(), _Term(each)
            expressions = members.get("matchExpressions") or ()
            self.label_keys.update(expression["key"] for expression in expressions)
            if expressions or members.get("matchFields"):  # An empty term matches no node.
                for index_key in _index_keys(members):
                    self._terms[index_key].append(term)

    def matches(self, node: Node) -> bool:
        name, labels = node.name, node.metadata.labels
        if self._name not in ("", name) or not self._labels <= labels.items():
            return False
        if not self._has_affinity:
            return True
        index_keys = [(), ("", name), *labels.items(), *zip(labels)]
        return any(
            term.matches(name, labels)
            for index_key in index_keys
            for term in self._terms.get(index_key, ())
        )
