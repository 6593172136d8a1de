"""Whether an object falls within a quota's scopes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from pyinformer.api import Resource
from pyinformer.api.core.v1 import (
    PersistentVolumeClaim,
    Pod,
    PodAffinityTerm,
    ResourceQuota,
    ResourceQuotaSpec,
)


class Traits(NamedTuple):
    """All that any scope can tell of an object."""

    scopes: frozenset[str] = frozenset()
    """Those that hold, of the scopes that take no values."""
    class_scope: str = ""
    classes: frozenset[str] = frozenset()


class _Term(NamedTuple):
    scope: str
    operator: str = "Exists"
    values: frozenset[str] = frozenset()


def traits_of(obj: Resource) -> Traits:
    match obj:
        case Pod():
            scopes = {
                "NotTerminating" if obj.spec.active_deadline_seconds is None else "Terminating",
                "BestEffort" if obj.status.qos_class == "BestEffort" else "NotBestEffort",
            }
            if any(t.namespaces or t.namespace_selector is not None for t in _affinities(obj)):
                scopes.add("CrossNamespacePodAffinity")
            return _traits(frozenset(scopes), "PriorityClass", obj.spec.priority_class_name)
        case PersistentVolumeClaim():
            change = obj.status.modify_volume_status
            return _traits(
                frozenset(),
                "VolumeAttributesClass",
                obj.spec.volume_attributes_class_name,
                obj.status.current_volume_attributes_class_name,
                change.target_volume_attributes_class_name if change else None,
            )
    return Traits()


@lru_cache(maxsize=256)  # Objects that are alike share one value.
def _traits(scopes: frozenset[str], class_scope: str, *classes: str | None) -> Traits:
    return Traits(scopes, class_scope, frozenset(filter(None, classes)))


def in_scope(traits: Traits, quota: ResourceQuota) -> bool:
    """All scopes must hold, and one that is about another kind never does."""
    return all(_holds(traits, term) for term in _terms(quota.spec))


@per_version
def _terms(spec: ResourceQuotaSpec) -> set[_Term]:
    wire = spec.scope_selector.to_dict() if spec.scope_selector else {}
    return {_Term(scope) for scope in spec.scopes} | {
        _Term(each["scopeName"], each["operator"], frozenset(each.get("values") or ()))
        for each in wire.get("matchExpressions") or ()
    }


def _holds(traits: Traits, term: _Term) -> bool:
    """Of a scope with values: whether any of the object's classes meets `term`."""
    if term.scope != traits.class_scope:
        return term.scope in traits.scopes
    names = traits.classes
    if term.operator == "Exists":
        return bool(names)
    if term.operator == "In":
        return not names.isdisjoint(term.values)
    return not names or (term.operator == "NotIn" and not names <= term.values)


def _affinities(pod: Pod) -> Iterator[PodAffinityTerm]:
    affinity = pod.spec.affinity
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ():
        if rules is not None:
            yield from rules.required_during_scheduling_ignored_during_execution
            for weighted in rules.preferred_during_scheduling_ignored_during_execution:
                yield weighted.pod_affinity_term
