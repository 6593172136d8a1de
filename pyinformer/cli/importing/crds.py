"""The parts of a CRD that its classes are made from, checked as they are read."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from pyinformer.client.manifest_files import manifests_in

_API_VERSION = "apiextensions.k8s.io/v1"
_Label = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][-A-Za-z0-9]*\Z", max_length=63)]
_Group = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][-a-z0-9.]*\Z", max_length=253)]
_VERSION = re.compile(r"v(\d+)(?:(alpha|beta)(\d+))?")
_STABILITY = {None: 0, "beta": 1, "alpha": 2}


def _extension(name: str) -> Any:
    return msgspec.field(default=None, name=f"x-kubernetes-{name}")


class Node(msgspec.Struct, rename="camel"):
    """One node of a structural schema."""

    type: Literal["", "object", "array", "string", "integer", "number", "boolean"] | None = None
    description: str | None = None
    format: str | None = None
    pattern: str | None = None
    enum: list[Any] | None = None
    default: Any = None
    nullable: bool | None = None
    required: list[str] | None = None
    properties: "dict[str, Node] | None" = None
    additional_properties: "Node | bool | None" = None
    items: "Node | None" = None
    int_or_string: bool | None = _extension("int-or-string")
    embedded_resource: bool | None = _extension("embedded-resource")
    preserve_unknown_fields: bool | None = _extension("preserve-unknown-fields")
    minimum: int | float | None = None
    maximum: int | float | None = None
    exclusive_minimum: bool | None = None
    exclusive_maximum: bool | None = None

    @property
    def keeps_unknown(self) -> bool:
        return bool(self.preserve_unknown_fields or self.additional_properties)


class _Validation(msgspec.Struct):
    root: Node = msgspec.field(name="openAPIV3Schema")


class _Subresources(msgspec.Struct):
    status: dict[str, Any] | None = None


class Version(msgspec.Struct, rename="camel"):
    name: _Label
    served: bool = False
    storage: bool = False
    deprecated: bool | None = None
    deprecation_warning: str | None = None
    schema: _Validation | None = None
    subresources: _Subresources | None = None

    @property
    def has_status_subresource(self) -> bool:
        return self.subresources is not None and self.subresources.status is not None

    @property
    def root(self) -> Node:
        return self.schema.root if self.schema else Node("object", preserve_unknown_fields=True)

    @property
    def priority(self) -> tuple[int, int, int, str]:
        """Sorts as discovery does: v2, v1, v1beta2, v1beta1, v1alpha1, then any other name."""
        if not (parts := _VERSION.fullmatch(self.name)):
            return len(_STABILITY), 0, 0, self.name
        return _STABILITY[parts[2]], -int(parts[1]), -int(parts[3] or 0), ""


class _Names(msgspec.Struct):
    kind: _Label
    plural: _Label


class Crd(msgspec.Struct):
    """The `spec` of a CustomResourceDefinition."""

    group: _Group
    names: _Names
    scope: Literal["Namespaced", "Cluster"]
    versions: list[Version]
    manifest: Any = None
    """The whole CRD as it was read, which `crds_in` fills in."""

    @property
    def name(self) -> str:
        return f"{self.names.plural}.{self.group}"

    @property
    def served(self) -> list[Version]:
        """The preferred version comes first."""
        return sorted((each for each in self.versions if each.served), key=lambda v: v.priority)


class _Manifest(msgspec.Struct):
    spec: Crd


def crds_in(content: bytes, source: str) -> list[Crd]:
    """Other kinds are skipped. A `ValueError` names the source and the document."""
    try:
        return [
            _read(manifest, place)
            for place, manifest in manifests_in(content)
            if isinstance(manifest, dict) and manifest.get("kind") == "CustomResourceDefinition"
        ]
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _read(manifest: dict[str, Any], place: str) -> Crd:
    if manifest.get("apiVersion") != _API_VERSION:
        raise ValueError(f"{place} is not of {_API_VERSION}, the only version that clusters serve")
    try:
        return replace(msgspec.convert(manifest, _Manifest).spec, manifest=manifest)
    except msgspec.ValidationError as error:
        raise ValueError(f"{place} is not a valid CRD: {error}") from None
