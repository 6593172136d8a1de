"""One conversion function, with the schemas of the two versions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from pyinformer.api import CustomResource
from pyinformer.api.internal import fields_of, is_external, raw_members, viewed_as, with_members
from pyinformer.runtime.conversion.values import pruned
from pyinformer.runtime.crds.constraints import Node
from pyinformer.runtime.crds.schemas import schema_of
from pyinformer.runtime.crds.versions import Kind

T = TypeVar("T")
Object = CustomResource[Any, Any]
Body = dict[str, Any]
"""An object's JSON without `apiVersion`, `kind` and `metadata`."""

_MIN_TRIALS, _MAX_TRIALS = 8, 64
_TRIED_BYTES = 2_000_000


def body_of(obj: Object) -> Body:
    members = raw_members(obj).items()
    return {name: msgspec.json.decode(raw) for name, raw in members if name != "metadata"}


def with_body(obj: Object, body: Body) -> Object:
    """A new object of the same class and metadata."""
    metadata = raw_members(obj).get("metadata")
    members = body | {"metadata": metadata} if metadata else body
    return type(obj).from_json(msgspec.json.encode(members))


@dataclass(frozen=True)
class Direction:
    """Without a `function`, the fields are copied."""

    source: Kind
    target: Kind
    function: Callable[[Any], Any] | None

    @cached_property
    def source_schema(self) -> Node:
        return schema_of(self.source, with_absent_values=True)

    @cached_property
    def target_schema(self) -> Node:
        return schema_of(self.target, with_absent_values=True)

    def call(self, obj: Object) -> Object:
        """Adds the metadata, and each omitted section that has the same type in both versions."""
        if self.function is None:
            return viewed_as(self.target, obj)
        result = self.function(obj)
        if not isinstance(result, self.target):
            wanted, found = self.target.__name__, type(result).__name__
            raise TypeError(f"{self.function.__name__} must return a {wanted}, not a {found}")
        mine, theirs = fields_of(self.target), fields_of(self.source)
        shared = [
            field.wire
            for name, field in mine.items()
            if name in theirs and field.annotation == theirs[name].annotation
        ]
        before = raw_members(obj)
        members = {name: before[name] for name in shared if name in before} | {
            **raw_members(result)
        }
        # The server lets a conversion change these two parts of the metadata, and no other.
        given = raw_members(result.metadata)
        changed = {name: given[name] for name in ("labels", "annotations") if name in given}
        metadata = with_members(obj.metadata, changed)
        return with_members(result, members).replace(metadata=metadata)

    def kept(self, body: Body) -> Body:
        """What the server keeps of a result. Another project's CRD may have more than its class."""
        found: Body = body if is_external(self.target) else pruned(body, self.target_schema)
        return found

    def convert(self, obj: Object, body: Body) -> Body:
        """What comes of `body`, with the metadata of `obj`."""
        return self.kept(body_of(self.call(with_body(obj, body))))


def most_of(
    candidates: Sequence[T], is_acceptable: Callable[[list[T]], bool], size: int
) -> tuple[list[T], bool]:
    """Finds candidates that are acceptable together, by halving each group that is not.

    Each trial converts an object of `size` bytes, so their number is limited. The second result is
    whether every candidate was tried.
    """
    kept: list[T] = []
    pending = [candidates] if candidates else []
    for _ in range(min(max(_TRIED_BYTES // size, _MIN_TRIALS), _MAX_TRIALS)):
        if not pending:
            break
        if is_acceptable([*kept, *(group := pending.pop())]):
            kept += group
        elif half := len(group) // 2:
            pending += group[half:], group[:half]
    return kept, not pending
