"""Whether an object falls within a quota's scopes."""

from collections.abc import Iterator

from pyinformer.api import Resource
from pyinformer.api.core.v1 import (
    PersistentVolumeClaim,
    Pod,
    PodAffinityTerm,
    ResourceQuota,
    ScopedResourceSelectorRequirement,
)


def in_scope(obj: Resource, quota: ResourceQuota) -> bool:
    """All scopes must hold, and one that is about another kind never does."""
    selector = quota.spec.scope_selector
    terms = selector.match_expressions if selector else ()
    return all(_holds(obj, scope, None) for scope in quota.spec.scopes) and all(
        _holds(obj, term.scope_name, term) for term in terms
    )


def _holds(obj: Resource, scope: str, term: ScopedResourceSelectorRequirement | None) -> bool:
    match obj, scope:
        case Pod() as pod, "Terminating" | "NotTerminating":
            return (pod.spec.active_deadline_seconds is not None) == (scope == "Terminating")
        case Pod() as pod, "BestEffort" | "NotBestEffort":
            return (pod.status.qos_class == "BestEffort") == (scope == "BestEffort")
        case Pod() as pod, "PriorityClass":
            return _selects(term, pod.spec.priority_class_name)
        case Pod() as pod, "CrossNamespacePodAffinity":
            return any(t.namespaces or t.namespace_selector is not None for t in _affinities(pod))
        case PersistentVolumeClaim() as claim, "VolumeAttributesClass":
            change = claim.status.modify_volume_status
            return _selects(
                term,
                claim.spec.volume_attributes_class_name,
                claim.status.current_volume_attributes_class_name,
                change.target_volume_attributes_class_name if change else None,
            )
    return False


def _selects(term: ScopedResourceSelectorRequirement | None, *classes: str | None) -> bool:
    """Whether any of an object's classes meets `term`. A plain scope asks only that it has one."""
    names = set(filter(None, classes))
    if term is None or term.operator == "Exists":
        return bool(names)
    if term.operator == "In":
        return not names.isdisjoint(term.values)
    return not names or (term.operator == "NotIn" and not names.issubset(term.values))


def _affinities(pod: Pod) -> Iterator[PodAffinityTerm]:
    affinity = pod.spec.affinity
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ():
        if rules is not None:
            yield from rules.required_during_scheduling_ignored_during_execution
            for weighted in rules.preferred_during_scheduling_ignored_during_execution:
                yield weighted.pod_affinity_term
