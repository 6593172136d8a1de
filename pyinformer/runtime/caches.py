"""The caches that one controller has declared."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

from pyinformer.api import Resource
from pyinformer.cache import Lister, SharedInformer

T = TypeVar("T", bound=Resource)

BY_CONTROLLER = "pyinformer.controller"


def controller_uid(obj: Resource) -> tuple[Hashable, ...]:
    reference = obj.controller_ref
    return () if reference is None else (reference.uid,)


class Caches:
    """`caches[Pod]` is the read-only store of a kind. All have synced before anyone sees them."""

    def __init__(self, controller: str, informers: Mapping[type[Any], SharedInformer[Any]]) -> None:
        self._controller = controller
        self._informers = informers

    def __getitem__(self, kind: type[T]) -> Lister[T]:
        if kind not in self._informers:
            raise LookupError(
                f"the controller {self._controller!r} has no cache of {kind.__name__}; add "
                f"reads=[{kind.__name__}] to it, or ask the server with ctx.client"
            )
        return self._informers[kind].store

    def owned(self, kind: type[T], owner: Resource) -> list[T]:
        """The objects of `kind` whose controller is `owner`, from an index."""
        found = self[kind].by_index(BY_CONTROLLER, owner.uid)
        # A reference that was copied into another namespace does not point at this owner.
        return [obj for obj in found if owner.namespace in ("", obj.namespace)]
