"""What becomes of a dependent, given what is known of its owners."""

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
    """It is being deleted in the foreground, and waits for its dependents to go."""
    ABSENT = auto()


@dataclass(frozen=True)
class Plan:
    """First set the object's references, if given. Then delete it, if a policy is given."""

    references: tuple[OwnerReference, ...] | None = None
    delete: Literal["Background", "Foreground", "Orphan"] | None = None


def pending_finalizer(obj: Resource) -> str | None:
    """The finalizer of ours that the deletion of `obj` is waiting on."""
    if obj.metadata.deletion_timestamp is None:
        return None
    return next((name for name in (ORPHAN, FOREGROUND) if name in obj.metadata.finalizers), None)


def state_of(reference: OwnerReference, found: Resource | None) -> Owner:
    """`found` is what has the name that `reference` gives."""
    if found is None or found.uid != reference.uid:
        return Owner.ABSENT
    return Owner.WAITING if pending_finalizer(found) == FOREGROUND else Owner.PRESENT


def may_own(owner: Resource, dependent: Resource) -> bool:
    """A reference that was copied out of the owner's namespace does not count."""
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
    """`owners` has the state of each of the references of `obj`, and `dependents` are its own."""
    if obj.metadata.deletion_timestamp or all(state is Owner.PRESENT for state in owners):
        return Plan()
    if Owner.PRESENT in owners:
        pairs = zip(obj.owner_refs, owners, strict=True)
        return Plan(tuple(reference for reference, state in pairs if state is Owner.PRESENT))
    if Owner.WAITING in owners and dependents:
        # A dependent that already waits may be waiting, through others, for this very object.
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
    """The change of metadata that orphans `obj`; empty if there is none to make."""
    kept = [reference for reference in obj.owner_refs if reference.uid != uid]
    return {"ownerReferences": kept or None} if len(kept) < len(obj.owner_refs) else {}


def without_finalizer(obj: Resource, finalizer: str) -> Mapping[str, object]:
    kept = [name for name in obj.metadata.finalizers if name != finalizer]
    return {"finalizers": kept or None} if finalizer in obj.metadata.finalizers else {}
