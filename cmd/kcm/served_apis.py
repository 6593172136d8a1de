"""Asking which kinds the server serves, and in which version."""

import logging
import types
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from kcm.catalogue.entry import Part
from pyinformer.api import Resource, ResourceType
from pyinformer.api.meta.v1 import APIResourceList
from pyinformer.client import KubernetesError, NotFound
from pyinformer.client.paths import group_path

log = logging.getLogger("pyinformer.kcm")

T = TypeVar("T", bound=Resource)


class ServedApis:
    """`get` fetches a path of the server. Once that has failed, every kind counts as served.

    Each group version is asked for itself, because a server that is starting may leave groups out
    of the list at /apis.
    """

    def __init__(self, get: Callable[[str], Awaitable[bytes]]) -> None:
        self._get = get
        self._kinds: dict[str, set[str]] = {}
        self._has_failed = False

    async def missing(self, parts: Sequence[Part]) -> str:
        """Names the kinds that the parts watch and the server lacks."""
        lacking = {kind for kind in _required_kinds(parts) if not await self._serves(kind)}
        return ", ".join(sorted(f"{kind.kind} in {kind.api_version}" for kind in lacking))

    async def class_for(self, kind: type[T], older: Sequence[str]) -> type[T] | None:
        """Returns `kind`, or else a subclass for the first `older` version that is served."""
        if await self._serves(kind.resource_type):
            return kind
        for version in older:
            if await self._serves(replace(kind.resource_type, version=version)):
                return in_version(kind, version)
        return None

    async def _serves(self, kind: ResourceType) -> bool:
        if (path := group_path(kind)) not in self._kinds and not self._has_failed:
            try:
                listing = APIResourceList.from_json(await self._get(path))
                self._kinds[path] = {r.kind for r in listing.resources if "/" not in r.name}
            except NotFound:
                self._kinds[path] = set()
            except KubernetesError as error:
                log.warning("starting every controller, since discovery failed: %s", error)
                self._has_failed = True
        return path not in self._kinds or kind.kind in self._kinds[path]


def in_version(kind: type[T], version: str) -> type[T]:
    """A class with the fields of `kind`, for another version of its API."""
    known = kind.resource_type
    where = {"group": known.group, "plural": known.plural, "namespaced": known.namespaced}
    return types.new_class(kind.__name__, (kind,), {**where, "version": version})


def _required_kinds(parts: Sequence[Part]) -> Iterator[ResourceType]:
    for part in parts:
        needs = part.declaration
        yield from (kind.resource_type for kind in needs.kinds if kind not in needs.optional)
