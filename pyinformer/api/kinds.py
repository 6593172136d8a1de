"""Top-level objects: the ones with a kind, a name and a URL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, cast

import msgspec
from msgspec import Raw

from pyinformer.api.codec import (
    EMPTY_OBJECT,
    MALFORMED,
    NULL,
    DecodeError,
    encode,
    set_raw,
)
from pyinformer.api.fields import EMPTY, Field
from pyinformer.api.meta.v1 import ObjectMeta, OwnerReference
from pyinformer.api.model import Model
from pyinformer.api.schema import Rule
from pyinformer.api.splitting import decode_top_level, split_object


@dataclass(frozen=True, slots=True)
class ResourceType:
    """Where a kind lives in the API. The client looks up fields that are `None` in discovery."""

    group: str
    version: str
    kind: str
    plural: str | None = None
    namespaced: bool | None = None

    @property
    def api_version(self) -> str:
        """The group and the version, such as `apps/v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.api_version} {self.kind}"


def same_kind(a: ResourceType | None, b: ResourceType) -> bool:
    """Whether both are versions of one kind."""
    return a is not None and (a.group, a.kind) == (b.group, b.kind)


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class _Identity(msgspec.Struct, gc=False, rename="camel"):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    owner_references: Raw = Raw()


class _Reference(msgspec.Struct, gc=False):
    controller: bool | None = None


_decode_identity = msgspec.json.Decoder(_Identity).decode
_decode_references = msgspec.json.Decoder(list[Raw] | None).decode
_decode_reference = msgspec.json.Decoder(_Reference).decode


_Owners = tuple[OwnerReference | None, tuple[OwnerReference, ...]]
_MAX_SHARED_BYTES = 1024


def owners_in(references: bytes) -> _Owners:
    """Returns the controller reference and all references.

    Objects with the same owners, such as a ReplicaSet's pods, share one decoded result.
    """
    # Long lists are not cached, since the cache outlives their objects.
    return (_shared_owners if len(references) <= _MAX_SHARED_BYTES else _owners)(references)


def _owners(references: bytes) -> _Owners:
    raws = _decode_references(references) or ()
    owners = tuple(map(OwnerReference._from_raw, raws))
    for raw, owner in zip(raws, owners, strict=True):
        if _decode_reference(raw).controller:
            return owner, owners
    return None, owners


# Each entry takes about a kilobyte, and stays when its owner has gone.
_shared_owners = lru_cache(maxsize=2048)(_owners)


class _MetadataField(Field):
    """It hands the metadata what the object has decoded of it already."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None or (raw := model._members.get("metadata")) is None:
            return super().__get__(model, owner)
        metadata = model.__dict__["metadata"] = object.__new__(ObjectMeta)
        set_raw(metadata, raw)
        known = metadata.__dict__
        known["name"], known["namespace"] = model.name, model.namespace
        known["owner_references"] = model.owner_refs
        return metadata


S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)
S_contra = TypeVar("S_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)


class _HasStatus(Protocol[S_co]):
    @property
    def status(self) -> S_co: ...


class TakesStatus(Protocol[T_co, S_contra]):
    """To a type checker, an object of the class `T_co` whose status is an `S_contra`.

    With a plain `status` attribute, a checker would settle on a base of two different classes.
    """

    def _itself(self) -> T_co: ...
    def _takes_status(self, status: S_contra) -> None: ...


class Resource(Model):
    """A top-level object. `apiVersion` and `kind` come from the class, in `resource_type`.

    `key` is `namespace/name`, or the name alone without a namespace. It and the other shortcuts
    into the metadata cost no decoding, so handlers should prefer them.
    """

    resource_type: ClassVar[ResourceType]
    # The server stores a built-in kind as a Go struct, which drops most explicit zero values.
    _built_in: ClassVar[bool] = True
    _is_split: ClassVar[bool] = True

    metadata: ObjectMeta = cast(Any, _MetadataField(EMPTY))

    if TYPE_CHECKING:
        _kept_managed_fields: ClassVar[bytes]  # This is a slot, and no argument of the constructor.

        @property
        def key(self) -> str: ...
        @property
        def name(self) -> str: ...
        @property
        def namespace(self) -> str: ...
        @property
        def uid(self) -> str: ...
        @property
        def resource_version(self) -> str: ...
        @property
        def controller_ref(self) -> OwnerReference | None:
            """The owner reference that has `controller` set."""

        @property
        def owner_refs(self) -> tuple[OwnerReference, ...]: ...

        def _itself(self) -> Self: ...
        def _takes_status(self: _HasStatus[S], status: S) -> None: ...

    else:
        __slots__ = (
            "_kept_managed_fields",
            "_members",
            "controller_ref",
            "key",
            "name",
            "namespace",
            "owner_refs",
            "resource_version",
            "uid",
        )

    def __init_subclass__(
        cls,
        *,
        group: str = "",
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        super().__init_subclass__(rules=rules)
        cls._wire_names["apiversion"] = "apiVersion"  # It is a member, though it is no field.
        if version is not None:
            cls.resource_type = ResourceType(
                group, version, kind or cls.__name__, plural, namespaced
            )
        elif group or kind or plural or namespaced is not None:
            raise TypeError(f"{cls.__name__} needs a version, such as version='v1'")

    def _set_members(self, members: dict[str, Raw]) -> None:
        if not hasattr(self, "resource_type"):
            raise TypeError(f"{type(self).__name__} is not a kind: it has no group and version")
        if "kind" in members or "apiVersion" in members:
            self._check_kind(members)
        if members.get("metadata") == NULL:
            del members["metadata"]
        try:
            identity = decode_top_level(_decode_identity, members.get("metadata", EMPTY_OBJECT))
            references = bytes(identity.owner_references)
            owners = owners_in(references) if references else (None, ())
        except MALFORMED as error:
            raise DecodeError(f"{type(self).__name__}.metadata is malformed: {error}") from None
        kind, draft = type(self), cast(Any, self)
        object.__setattr__(draft, "__class__", Draft)
        draft._members = members
        draft.name, draft.namespace = identity.name or "", identity.namespace or ""
        draft.key = object_key(draft.namespace, draft.name)
        draft.uid, draft.resource_version = identity.uid or "", identity.resource_version or ""
        draft.controller_ref, draft.owner_refs = owners
        draft.__class__ = kind

    def _with_metadata(self, changes: dict[str, Any]) -> Self:
        """A copy in which these members of the metadata, by their wire names, are replaced."""
        metadata = split_object(self._members.get("metadata", EMPTY_OBJECT))
        return self._from_members({**self._members, "metadata": Raw(encode(metadata | changes))})

    def _check_kind(self, members: dict[str, Raw]) -> None:
        """Take `apiVersion` and `kind` out of the members, refusing those of another kind."""
        expected = self.resource_type
        for member, value in ("kind", expected.kind), ("apiVersion", expected.api_version):
            if member in members:
                given = msgspec.json.decode(members.pop(member))
                if given and given != value:
                    raise DecodeError(f"expected {member} {value!r}, got {given!r}")

    @classmethod
    def _from_raw(cls, raw: Raw) -> Self:
        return cls._from_members(split_object(raw))

    def _to_raw(self) -> Raw:
        kind = self.resource_type
        return Raw(encode({"kind": kind.kind, "apiVersion": kind.api_version, **self._members}))

    def _share_sections(self, previous: Self) -> None:
        """Reuses the decoded spec and status of `previous`, where their JSON has not changed."""
        decoded = previous.__dict__
        if "spec" in decoded and self._members.get("spec") == previous._members.get("spec"):
            self._reuse_section("spec", previous)
        if "status" in decoded and self._members.get("status") == previous._members.get("status"):
            self._reuse_section("status", previous)

    def _reuse_section(self, section: str, previous: Self) -> None:
        if section in self._members:
            self._members[section] = previous._members[section]
            self.__dict__[section] = previous.__dict__[section]

    def __repr__(self) -> str:
        # The contents are left out, since any kind may hold a secret.
        version = f" at {self.resource_version}" if self.resource_version else ""
        return f"<{type(self).__name__} {self.key or '(unnamed)'}{version}>"


Draft: Any = type(
    "Draft",
    (Resource,),
    {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")},
)
"""A mutable Resource. Filling one in and then setting its `__class__` is much faster than calling
`object.__setattr__` for each attribute of an immutable one."""
