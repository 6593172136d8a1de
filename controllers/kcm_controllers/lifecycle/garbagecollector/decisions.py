"""Deciding what happens to a dependent, given the state of its owners."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pyinformer.api import Resource
from pyinformer.api.meta.v1 import OwnerReference

ORPHAN = "orphan"
FOREGROUND = "foregroundDeletion"


class Owner(Enum):
    PRESENT = auto()
    WAITING = auto()
    """The owner is being deleted in the foreground, and is waiting for its dependents."""
    ABSENT = auto()


@dataclass(frozen=True)
class Plan:
    """The owner references to write, if any, and then the policy to delete with, if any."""

    references: tuple[OwnerReference, ...] | None = None
    delete: Literal["Background", "Foreground", "Orphan"] | None = None


def pending_finalizer(obj: Resource) -> str | None:
    """Returns `orphan` or `foregroundDeletion` if the deletion of `obj` is waiting on it."""
    if obj.metadata.deletion_timestamp is None:
        return None
    return next((name for name in (ORPHAN, FOREGROUND) if name in obj.metadata.finalizers), None)


def state_of(reference: OwnerReference, found: Resource | None) -> Owner:
    """Returns the owner's state. `found` is the object with the name in `reference`, if any."""
    if found is None or found.uid != reference.uid:
        return Owner.ABSENT
    return Owner.WAITING if pending_finalizer(found) == FOREGROUND else Owner.PRESENT


def may_own(owner: Resource, dependent: Resource) -> bool:
    """Whether the owner is cluster-scoped or in the dependent's namespace."""
    return owner.namespace in ("", dependent.namespace)


def depends_on(dependent: Resource, owner: Resource) -> bool:
    return may_own(owner, dependent) and any(
        reference.uid == owner.uid for reference in dependent.owner_refs
    )


def blocks(dependent: Resource, owner: Resource) -> bool:
    return depends_on(dependent, owner) and any(
        reference.uid == owner.uid and reference.block_owner_deletion
        for reference in dependent.owner_refs
    )


def plan(obj: Resource, owners: Sequence[Owner], dependents: Collection[Resource]) -> Plan:
    """Decides what to do with `obj`.

    `owners` holds the state of each of its owner references, and `dependents` are the objects it
    owns.
    """
    if obj.metadata.deletion_timestamp or all(state is Owner.PRESENT for state in owners):
        return Plan()
    if Owner.PRESENT in owners:
        pairs = zip(obj.owner_refs, owners, strict=True)
        return Plan(tuple(reference for reference, state in pairs if state is Owner.PRESENT))
    if Owner.WAITING in owners and dependents:
        # A dependent in foreground deletion may be waiting for this object, through a cycle.
        in_a_cycle = any(pending_finalizer(each) == FOREGROUND for each in dependents)
        return Plan(_unblocked(obj.owner_refs) if in_a_cycle else None, "Foreground")
    if ORPHAN in obj.metadata.finalizers:
        return Plan(delete="Orphan")
    return Plan(delete="Foreground" if FOREGROUND in obj.metadata.finalizers else "Background")


def _unblocked(references: Sequence[OwnerReference]) -> tuple[OwnerReference, ...]:
    return tuple(
        each.replace(block_owner_deletion=False) if each.block_owner_deletion else each
        for each in references
    )


def without_owner(obj: Resource, uid: str) -> Mapping[str, object]:
    """Returns the metadata patch that removes this owner, which is empty if `obj` lacks it."""
    kept = [reference for reference in obj.owner_refs if reference.uid != uid]
    return {"ownerReferences": kept or None} if len(kept) < len(obj.owner_refs) else {}


def without_finalizer(obj: Resource, finalizer: str) -> Mapping[str, object]:
    kept = [name for name in obj.metadata.finalizers if name != finalizer]
    return {"finalizers": kept or None} if finalizer in obj.metadata.finalizers else {}
