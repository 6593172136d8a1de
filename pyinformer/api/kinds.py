"""Top-level objects: the ones with a kind, a name and a URL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
from msgspec import Raw

from pyinformer.api.codec import (
    EMPTY_OBJECT,
    MALFORMED,
    DecodeError,
    codec_for,
    encode,
)
from pyinformer.api.fields import EMPTY
from pyinformer.api.meta.v1 import ObjectMeta, OwnerReference
from pyinformer.api.model import Model
from pyinformer.api.splitting import split_object


@dataclass(frozen=True, slots=True)
class ResourceType:
    """Where a kind lives in the API. What is `None` here, the client asks of discovery."""

    group: str
    version: str
    kind: str
    plural: str | None = None
    namespaced: bool | None = None

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.api_version} {self.kind}"


class _Identity(msgspec.Struct, gc=False, rename="camel"):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None


class _Owners(msgspec.Struct, gc=False, rename="camel"):
    owner_references: Raw = Raw(b"[]")


_decode_identity = msgspec.json.Decoder(_Identity | None).decode
_decode_owners = msgspec.json.Decoder(_Owners).decode
_read_references: Callable[[Raw], tuple[OwnerReference, ...]] = codec_for(
    list[OwnerReference]
).read_or_zero


@lru_cache(maxsize=4096)
def _controller_among(references: bytes) -> OwnerReference | None:
    # Siblings carry the same bytes, so they share one decoded reference.
    return next((ref for ref in _read_references(Raw(references)) if ref.controller), None)


class _ControllerRef:
    def __get__(self, obj: Any, owner: type | None = None) -> OwnerReference | None:
        if obj is None:
            return None
        metadata = obj._members.get("metadata", EMPTY_OBJECT)
        reference = _controller_among(bytes(_decode_owners(metadata).owner_references))
        obj.__dict__["controller_ref"] = reference
        return reference


class Resource(Model):
    """A top-level object. `apiVersion` and `kind` come from the class, in `resource_type`.

    `key` is `namespace/name`, or the name alone without a namespace. It and the other shortcuts
    into the metadata cost no decoding, so handlers should prefer them.
    """

    resource_type: ClassVar[ResourceType]
    # Whether the server keeps this kind as a Go struct, which forgets most explicit zeros.
    _built_in: ClassVar[bool] = True

    metadata: ObjectMeta = EMPTY

    if TYPE_CHECKING:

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

    else:
        key = name = namespace = uid = resource_version = ""

    controller_ref = _ControllerRef()
    """The owner reference that has `controller` set, or None."""

    def __init_subclass__(
        cls,
        *,
        group: str = "",
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        super().__init_subclass__()
        if version is not None:
            cls.resource_type = ResourceType(
                group, version, kind or cls.__name__, plural, namespaced
            )
        elif group or kind or plural or namespaced is not None:
            raise TypeError(f"{cls.__name__} needs a version, such as version='v1'")

    def _hold(self, members: dict[str, Raw]) -> None:
        if not hasattr(self, "resource_type"):
            raise TypeError(f"{type(self).__name__} is not a kind: it has no group and version")
        self._check_kind(members)
        try:
            identity = _decode_identity(members.get("metadata", EMPTY_OBJECT))
        except MALFORMED as error:
            raise DecodeError(f"{type(self).__name__}.metadata is malformed: {error}") from None
        if identity is None:
            del members["metadata"]
            identity = _Identity()
        name, namespace = identity.name or "", identity.namespace or ""
        self.__dict__.update(
            _members=members,
            key=f"{namespace}/{name}" if namespace else name,
            name=name,
            namespace=namespace,
            uid=identity.uid or "",
            resource_version=identity.resource_version or "",
        )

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
        """Take over what an earlier version has decoded of the sections that did not change."""
        members, decoded = self._members, previous.__dict__
        for section in "spec", "status":
            if section in decoded:
                raw = previous._members.get(section)
                if raw is not None and raw == members.get(section):
                    members[section] = raw
                    self.__dict__[section] = decoded[section]

    def __repr__(self) -> str:
        # Contents stay out: any kind may hold a secret.
        version = f" at {self.resource_version}" if self.resource_version else ""
        return f"<{type(self).__name__} {self.key or '(unnamed)'}{version}>"
