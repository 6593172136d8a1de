"""Typed custom resources."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_origin

from pyinformer.api.fields import EMPTY
from pyinformer.api.kinds import Resource
from pyinformer.api.schema import Column, Rule, ScalePaths

SpecT = TypeVar("SpecT")
StatusT = TypeVar("StatusT")

ABSENT: Any = Annotated[Any, "lacking"]
"""The annotation of a spec or status that was given as `None`, and so is not in the CRD."""


@dataclass(frozen=True)
class CrdOptions:
    """The class options that matter only to the CRD."""

    short_names: Sequence[str] = ()
    categories: Sequence[str] = ()
    columns: Sequence[Column] = ()
    scale: ScalePaths | None = None
    storage: bool = False
    deprecated: bool | str = False
    external: bool = False
    keep_unknown: bool = False
    status_subresource: bool = True
    served: bool = True
    version_patch: Mapping[str, Any] | None = None
    crd_patch: Mapping[str, Any] | None = None


class CustomResource(Resource, Generic[SpecT, StatusT]):
    """A kind of your own: `class Web(CustomResource[Spec, Status], group=..., version=...)`.

    Give `None` for a spec or status that the kind lacks. The class body may declare further
    top-level fields. `kind` defaults to the class name; `plural` and `namespaced` are asked of
    discovery unless given. The other options go into the CRD: `storage` marks one of several
    versions as the stored one, and `deprecated` may be the text of the warning. With
    `status_subresource=False`, the status is written with the rest of the object.
    `keep_unknown` allows top-level fields that the class does not declare. For what no option can
    say, `version_patch` and `crd_patch` are JSON merge patches of the version's entry and the CRD.

    `external` marks a kind whose CRD is another project's, so that no manager installs it.
    """

    _built_in: ClassVar[bool] = False
    _crd_options: ClassVar[CrdOptions] = CrdOptions()

    spec: SpecT = EMPTY
    status: StatusT = EMPTY

    def __init_subclass__(
        cls,
        *,
        group: str = "",
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
        rules: Sequence[Rule] = (),
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        columns: Sequence[Column] = (),
        scale: ScalePaths | None = None,
        storage: bool = False,
        deprecated: bool | str = False,
        external: bool = False,
        keep_unknown: bool = False,
        status_subresource: bool = True,
        served: bool = True,
        version_patch: Mapping[str, Any] | None = None,
        crd_patch: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init_subclass__(
            group=group,
            version=version,
            kind=kind,
            plural=plural,
            namespaced=namespaced,
            rules=rules,
        )
        options = CrdOptions(
            short_names,
            categories,
            columns,
            scale,
            storage,
            deprecated,
            external,
            keep_unknown,
            status_subresource,
            served,
            version_patch,
            crd_patch,
        )
        if version is not None:
            cls._crd_options = options
        elif options != CrdOptions():
            raise TypeError(f"{cls.__name__} needs a version, such as version='v1'")
        sections: tuple[Any, ...] = (Any, Any) if CustomResource in cls.__bases__ else ()
        for base in cls.__dict__.get("__orig_bases__", ()):
            if get_origin(base) is CustomResource:
                sections = get_args(base)
        annotations = inspect.get_annotations(cls)
        for attribute, annotation in zip(("spec", "status"), sections, strict=False):
            if attribute not in annotations:
                annotations[attribute] = ABSENT if annotation is type(None) else annotation
                cls._declare(attribute, EMPTY)
        cls.__annotations__ = annotations
