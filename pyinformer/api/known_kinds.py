"""The class that stands for an `apiVersion` and a `kind`."""

import importlib
import re
from collections.abc import Iterator

from pyinformer.api.custom import CustomResource
from pyinformer.api.kinds import Resource

_BUILT_IN = re.compile(r"(?:(?P<package>[a-z]{1,30})[a-z0-9.]*/)?(?P<version>v\d)")


def built_in_class(api_version: str, kind: str) -> type[Resource] | None:
    if not (parts := _BUILT_IN.fullmatch(api_version)):
        return None
    name = f"pyinformer.api.{parts['package'] or 'core'}.{parts['version']}"
    try:
        found = getattr(importlib.import_module(name), kind, None)
    except ModuleNotFoundError:
        return None
    stated = getattr(found, "resource_type", None)
    return found if stated and stated.api_version == api_version else None


def custom_classes() -> dict[tuple[str, str], type[Resource]]:
    """The program's own classes by `apiVersion` and `kind`. Of two for one kind, the later wins."""
    return {
        (cls.resource_type.api_version, cls.resource_type.kind): cls
        for cls in _descendants(CustomResource)
        if "resource_type" in vars(cls)
    }


def _descendants(base: type[Resource]) -> Iterator[type[Resource]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _descendants(cls)
