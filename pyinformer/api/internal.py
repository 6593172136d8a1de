"""What the layers above need of objects beyond the public API. None of this is public."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from msgspec import Raw

from pyinformer.api.codec import encode
from pyinformer.api.custom import CrdOptions, CustomResource
from pyinformer.api.fields import Field
from pyinformer.api.kinds import Resource
from pyinformer.api.model import Model
from pyinformer.api.splitting import split_object

M = TypeVar("M", bound=Model)
T = TypeVar("T", bound=Resource)

share_sections = Resource._share_sections
"""`share_sections(new, old)` lets `new` reuse what `old` has decoded of an unchanged section.
It is an alias because it runs for every event."""

with_metadata = Resource._with_metadata
"""`with_metadata(obj, changes)` replaces members of the metadata, by their wire names."""


def raw_members(model: Model) -> Mapping[str, Raw]:
    """The members of the model's JSON object, by their names on the wire and still undecoded."""
    return model._members


def kept_managed_fields(obj: Resource) -> bytes:
    """The JSON of the `managedFields` that the decoder has kept apart. It is empty if none were."""
    return getattr(obj, "_kept_managed_fields", b"")


def with_managed_fields_apart(obj: T) -> T:
    """A copy whose `managedFields` are out of its JSON, and in `kept_managed_fields`."""
    metadata = split_object(obj._members["metadata"])
    entries = bytes(metadata.pop("managedFields", b"[]"))
    copy = with_members(obj, {"metadata": Raw(encode(metadata))})
    object.__setattr__(copy, "_kept_managed_fields", entries)
    return copy


def same_content(a: Resource, b: Resource) -> bool:
    """Whether two versions of an object differ at most in their status and in bookkeeping."""
    if a.resource_version == b.resource_version:
        return True
    mine, theirs = a._members, b._members
    return (
        all(mine.get(m) == theirs.get(m) for m in {*mine, *theirs} - {"metadata", "status"})
        and a.metadata.labels == b.metadata.labels
        and a.metadata.annotations == b.metadata.annotations
    )


def is_terminating(obj: Resource) -> bool:
    """Whether it has a `deletionTimestamp`. Most objects have none, and are not decoded for it."""
    metadata = bytes(obj._members.get("metadata", b""))
    return b"deletionTimestamp" in metadata and obj.metadata.deletion_timestamp is not None


def viewed_as(cls: type[M], model: Model) -> M:
    """Returns an instance of `cls` that holds the same JSON as `model`."""
    return cls._from_members(dict(model._members))


def with_members(model: M, members: Mapping[str, Raw]) -> M:
    """A copy with these members of its JSON object added or replaced."""
    return model._from_members({**model._members, **members})


def fields_of(cls: type[Model]) -> Mapping[str, Field]:
    """The class's fields by attribute name, inherited ones included."""
    return cls._fields


def has_secret_fields(cls: type[Model]) -> bool:
    """Whether the class has a field with `secret=True`, at any depth."""
    seen, waiting = set(), [cls]
    while waiting:
        seen.add(each := waiting.pop())
        for field in each._fields.values():
            if field.secret:
                return True
            codec = field.codec
            while codec.element is not None:
                codec = codec.element
            if codec.model is not None and codec.model not in seen:
                waiting.append(cast(type[Model], codec.model))
    return False


def is_built_in(kind: type[Resource]) -> bool:
    """Whether the class was generated from Kubernetes' own API."""
    return kind._built_in


def crd_options(kind: type[CustomResource[Any, Any]]) -> CrdOptions:
    return kind._crd_options


def is_external(kind: type[Resource]) -> bool:
    """Whether the kind's CRD is another project's to install."""
    return (
        isinstance(kind, type) and issubclass(kind, CustomResource) and crd_options(kind).external
    )
