"""Typed custom resources."""

import inspect
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

from pyinformer.api.fields import EMPTY
from pyinformer.api.kinds import Resource

SpecT = TypeVar("SpecT")
StatusT = TypeVar("StatusT")


class CustomResource(Resource, Generic[SpecT, StatusT]):
    """A kind of your own: `class Web(CustomResource[Spec, Status], group=..., version=...)`.

    Give `None` for a spec or status that the kind lacks. The class body may declare further
    top-level fields. `kind` defaults to the class name; `plural` and `namespaced` are asked of
    discovery unless given.
    """

    _built_in: ClassVar[bool] = False

    spec: SpecT = EMPTY
    status: StatusT = EMPTY

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        sections: tuple[Any, ...] = (Any, Any) if CustomResource in cls.__bases__ else ()
        for base in cls.__dict__.get("__orig_bases__", ()):
            if get_origin(base) is CustomResource:
                sections = get_args(base)
        annotations = inspect.get_annotations(cls)
        for attribute, annotation in zip(("spec", "status"), sections, strict=False):
            if attribute not in annotations:
                annotations[attribute] = Any if annotation is type(None) else annotation
                cls._declare(attribute, EMPTY)
        cls.__annotations__ = annotations
