"""Kinds that have no class of their own: schemaless objects and metadata-only ones."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from pyinformer.api.codec import MALFORMED, DecodeError, encode
from pyinformer.api.frozen import freeze
from pyinformer.api.kinds import Resource, ResourceType

# One class per kind for as long as it is in use, so that its objects compare equal.
_classes: WeakValueDictionary[tuple[type, ResourceType], type] = WeakValueDictionary()


def _class_for(base: type[Resource], resource_type: ResourceType) -> type:
    found = _classes.get((base, resource_type))
    if found is None:
        name = f"{base.__name__}[{resource_type.kind}]"
        found = type(name, (base,), {"resource_type": resource_type, "__module__": __name__})
        _classes[base, resource_type] = found
    return found


def _unpickle(base: type[Resource], resource_type: ResourceType, data: bytes) -> Resource:
    return cast(type[Resource], _class_for(base, resource_type)).from_json(data)


class Unstructured(Resource):
    """An object of any kind, read by wire name: `widget["spec"]["size"]`.

    `Unstructured.of(...)` gives the class to hand to a client or an informer.
    `Unstructured.from_dict(manifest)` takes the kind from the manifest.
    """

    _built_in: ClassVar[bool] = False

    if TYPE_CHECKING:

        def __init__(self, /, **members: Any) -> None: ...

    @staticmethod
    def of(
        api_version: str, kind: str, *, plural: str | None = None, namespaced: bool | None = None
    ) -> type["Unstructured"]:
        """Returns the class for this kind.

        Without `plural` and `namespaced`, a client gets them from discovery, and the generated RBAC
        uses a guess.
        """
        group, _, version = api_version.rpartition("/")
        return _class_for(Unstructured, ResourceType(group, version, kind, plural, namespaced))

    @classmethod
    def _from_members(cls, members: dict[str, Raw]) -> Self:
        if cls is not Unstructured:
            return super()._from_members(members)
        try:
            version, kind = (
                msgspec.json.decode(members[m], type=str) for m in ("apiVersion", "kind")
            )
        except (KeyError, msgspec.ValidationError):
            raise DecodeError("an object needs an apiVersion and a kind") from None
        return cast(Self, cls.of(version, kind)._from_members(members))

    @classmethod
    def _overlay(cls, members: dict[str, Raw], values: Mapping[str, Any]) -> dict[str, Raw]:
        values = cls._to_wire(values)
        members.update({name: Raw(encode(value)) for name, value in values.items()})
        return {name: raw for name, raw in members.items() if values.get(name, raw) is not None}

    def __getitem__(self, member: str) -> Any:
        kind = self.resource_type
        state = self.__dict__.setdefault(
            "_decoded", {"apiVersion": kind.api_version, "kind": kind.kind}
        )
        if member not in state:
            try:
                state[member] = freeze(msgspec.json.decode(self._members[member]))
            except MALFORMED as error:
                raise DecodeError(f"cannot read {member!r} of {self!r}: {error}") from None
        return state[member]

    def __contains__(self, member: str) -> bool:
        return member in self._members or member in ("apiVersion", "kind")

    def get(self, member: str, default: Any = None) -> Any:
        """A top-level member by its name on the wire, or the default if it is absent."""
        return self[member] if member in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (Unstructured, self.resource_type, self.to_json())


class PartialObjectMetadata(Resource):
    """The metadata of an object and nothing else; the server sends no more than that.

    `PartialObjectMetadata.of(Pod)` gives the class to hand to a client or an informer.
    """

    @staticmethod
    def of(kind: type[Resource] | ResourceType) -> type["PartialObjectMetadata"]:
        """The metadata-only class for a typed class, or for a kind that discovery found."""
        resource_type = kind if isinstance(kind, ResourceType) else kind.resource_type
        return _class_for(PartialObjectMetadata, resource_type)

    def _set_members(self, members: dict[str, Raw]) -> None:
        super()._set_members({name: raw for name, raw in members.items() if name == "metadata"})

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (PartialObjectMetadata, self.resource_type, self.to_json())
