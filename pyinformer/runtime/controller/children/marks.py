"""The annotation that stands in for an owner reference where Kubernetes allows none.

Stored objects hold it, so its form never changes. Anyone can write an annotation, and many programs
copy them. So a mark names the child as well as the owner, which makes a copy void, and it counts
only while `managedFields` show that this manager has applied it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

import msgspec

from pyinformer.api import Resource
from pyinformer.api.internal import kept_managed_fields, raw_members, with_metadata
from pyinformer.runtime.controller.children.managed_fields import Path, entries_of

T = TypeVar("T", bound=Resource)

ANNOTATION = "pyinformer/owner"
PATH: Path = "f:metadata", "f:annotations", f"f:{ANNOTATION}"
FIELD = f'"{PATH[-1]}"'.encode()


class Mark(msgspec.Struct, frozen=True):
    group: str
    kind: str
    namespace: str
    name: str
    uid: str
    child: str


def _named(child: Resource) -> str:
    return f"{child.resource_type.kind}.{child.resource_type.group}/{child.key}"


def mark_text(child: Resource, owner: Resource) -> str:
    kind = owner.resource_type
    mark = Mark(kind.group, kind.kind, owner.namespace, owner.name, owner.uid, _named(child))
    return msgspec.json.encode(mark).decode()


def with_mark(child: T, text: str | None) -> T:
    annotations = {k: v for k, v in child.metadata.annotations.items() if k != ANNOTATION}
    return with_metadata(child, {"annotations": annotations | ({ANNOTATION: text} if text else {})})


def without_mark(obj: T) -> T:
    """A body may hold a tenant's annotations, which must not pass for our mark once applied."""
    metadata = bytes(raw_members(obj).get("metadata", b""))
    may_have_one = b"pyinformer" in metadata or b"\\u" in metadata
    return with_mark(obj, None) if may_have_one and ANNOTATION in obj.metadata.annotations else obj


def written_mark(obj: Resource) -> Mark | None:
    """The mark, whoever has written it. That is reason enough to leave the object alone."""
    if text := obj.metadata.annotations.get(ANNOTATION):
        with suppress(msgspec.DecodeError, RecursionError):
            mark = msgspec.json.decode(text, type=Mark)
            return mark if mark.child == _named(obj) else None
    return None


def own_mark(obj: Resource, manager: str) -> Mark | None:
    """The mark, if the manager of that name has applied it and no one has changed it since."""
    if FIELD not in kept_managed_fields(obj):
        return None
    for entry in entries_of(obj):
        if entry.manager.startswith(f"{manager}/") and entry.is_apply_of(entry.manager):
            annotations = entry.fields_v1.get(PATH[0], {}).get(PATH[1], {})
            if PATH[2] in annotations:
                return written_mark(obj)
    return None


@cache
def index_of_marks(manager: str) -> Callable[[Resource], tuple[str, ...]]:
    """Gives an owner's UID. Controllers that share an index must bring the very same function."""
    return lambda obj: (mark.uid,) if (mark := own_mark(obj, manager)) else ()
