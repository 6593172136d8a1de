"""Making the fields of a body ours alone, so that a later apply can remove them.

A field that two managers have set to one value belongs to both, and stays until both drop it. A
predecessor, such as kopf or the operator under an earlier name, never will. It is known by having
written the child's owner reference or mark. Only `managedFields` is rewritten, so no pod restarts.
"""

from collections.abc import Callable

from pyinformer.api import Resource
from pyinformer.api.internal import kept_managed_fields
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.runtime.controller.children import marks
from pyinformer.runtime.controller.children.bodies import may_have_unowned_copies, with_copies
from pyinformer.runtime.controller.children.managed_fields import (
    Entry,
    Path,
    at_or_below,
    canonical,
    entries_of,
    own_entry,
    set_by,
    with_paths,
)
from pyinformer.runtime.controller.children.ownership import Claim


def _path_of(reference: OwnerReference) -> Path:
    return "f:metadata", "f:ownerReferences", f"k:{canonical({'uid': reference.uid})}"


def _is_ours_alone(stored: Resource, field_manager: str, field: bytes) -> bool:
    """This is the usual case, and is told without decoding."""
    kept = kept_managed_fields(stored)
    return f'"{field_manager}"'.encode() in kept and kept.count(field) == 1


def taken_over(
    body: Resource,
    stored: Resource,
    field_manager: str,
    is_sibling: Callable[[str], bool],
    claim: Claim | None,
) -> list[Entry] | None:
    """The `managedFields` to write before `body` is applied, or None if they are right.

    A sibling is another field manager of the same controller. All of its fields move, since the
    child has moved from one of the controller's sets to another, or between a set and `ctx.apply`.
    """
    claimant, holder = body.controller_ref, stored.controller_ref
    is_adoption = claim is not None and not claim.controls(stored)
    field = marks.FIELD if claimant is None else b'"f:ownerReferences"'
    may_be_shared = claim is not None and not _is_ours_alone(stored, field_manager, field)
    if not (is_adoption or may_be_shared or may_have_unowned_copies(stored)):
        return None
    entries, wanted = entries_of(stored), body.to_dict()
    ours = own_entry(entries, field_manager, body)
    before, claimed_at = ours.paths, marks.PATH if claimant is None else _path_of(claimant)
    paths, others, is_changed = with_copies(body, before), [], False
    for entry in (each for each in entries if each is not ours):
        theirs, moved = entry.paths, set[Path]()
        if claim is not None and (is_adoption or claimed_at in theirs):
            if entry.is_apply_of(entry.manager) and is_sibling(entry.manager):
                moved = theirs
            # Another controller that is still at work applies its share again. Ending that share
            # more than once would start a fight.
            elif not entry.subresource and not (entry.operation == "Apply" and before):
                moved = set_by(wanted, theirs) | (theirs & before)
            if is_adoption and holder is not None:
                moved |= at_or_below({_path_of(holder)}, theirs)
        paths |= with_copies(body, moved)
        others += with_paths(entry, theirs - moved) if moved else [entry]
        is_changed |= bool(moved)
    return [*with_paths(ours, paths), *others] if is_changed or paths != before else None
