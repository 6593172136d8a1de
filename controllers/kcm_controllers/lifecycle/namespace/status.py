"""What one pass over a namespace found, and the five conditions that report it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from pyinformer.api import Resource, set_condition
from pyinformer.api.core.v1 import NamespaceCondition, NamespaceStatus

# The conditions name at most this many finalizers, so that the status fits in an object.
_MAX_FINALIZERS = 1000


@dataclass
class DeletionResult:
    discovery_failure: str = ""
    errors: list[str] = field(default_factory=list)
    resources: Counter[str] = field(default_factory=Counter)
    finalizers: Counter[str] = field(default_factory=Counter)

    def note_remaining(self, objects: Iterable[Resource]) -> None:
        for obj in objects:
            self.resources[f"{obj.resource_type.plural}.{obj.resource_type.group}"] += 1
            for name in obj.metadata.finalizers[:_MAX_FINALIZERS]:
                if name in self.finalizers or len(self.finalizers) < _MAX_FINALIZERS:
                    self.finalizers[name] += 1


def describe_failed_groups(failed: Iterable[str]) -> str:
    reasons = sorted(f"{name}: stale GroupVersion discovery: {name}" for name in failed)
    return _listing(
        f"Discovery failed for some groups, {len(reasons)} failing: "
        "unable to retrieve the complete list of server APIs",
        reasons,
    )


def _listing(heading: str, entries: Iterable[str]) -> str:
    text = ", ".join(sorted(entries))
    return f"{heading}: {text}" if text else ""


def _condition(type: str, fine: tuple[str, str], reason: str, trouble: str) -> NamespaceCondition:
    reason, message = (reason, trouble) if trouble else fine
    return NamespaceCondition(type=type, status=str(bool(trouble)), reason=reason, message=message)


def _conditions(found: DeletionResult) -> list[NamespaceCondition]:
    return [
        _condition(
            "NamespaceDeletionDiscoveryFailure",
            ("ResourcesDiscovered", "All resources successfully discovered"),
            "DiscoveryFailed",
            found.discovery_failure,
        ),
        # Discovery returns groups and versions separately, so this condition is always False.
        _condition(
            "NamespaceDeletionGroupVersionParsingFailure",
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
            "GroupVersionParsingFailed",
            "",
        ),
        _condition(
            "NamespaceDeletionContentFailure",
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
            "ContentDeletionFailed",
            _listing(
                f"Failed to delete all resource types, {len(found.errors)} remaining", found.errors
            ),
        ),
        _condition(
            "NamespaceContentRemaining",
            ("ContentRemoved", "All content successfully removed"),
            "SomeResourcesRemain",
            _listing(
                "Some resources are remaining",
                (f"{name} has {n} resource instances" for name, n in found.resources.items()),
            ),
        ),
        _condition(
            "NamespaceFinalizersRemaining",
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
            "SomeFinalizersRemain",
            _listing(
                "Some content in the namespace has finalizers remaining",
                (f"{name} in {n} resource instances" for name, n in found.finalizers.items()),
            ),
        ),
    ]


def status_after(status: NamespaceStatus, found: DeletionResult, now: datetime) -> NamespaceStatus:
    conditions = tuple(status.conditions)
    for condition in _conditions(found):
        conditions = set_condition(conditions, condition, now)
    return status.replace(phase="Terminating", conditions=conditions)
