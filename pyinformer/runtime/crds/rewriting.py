"""Having the server store objects again, which moves them to its storage version."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyinformer._async.pacing import Pacer
from pyinformer.api import PartialObjectMetadata, ResourceType
from pyinformer.client import Client, Conflict, NotFound

_MAX_ATTEMPTS = 5


class NotMigratable(Exception):
    """The objects of a kind cannot be migrated, however often it is tried."""


class DueObject(NamedTuple):
    """An object that `Rewriter.due` has found, and the changes to make to its metadata."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    changes: Mapping[str, Any]


def _number(version: str) -> int:
    if not (version.isascii() and version.isdigit()):
        raise NotMigratable(f"the resource's resourceVersion {version!r} is not a number")
    return int(version)


class Rewriter:
    """Patches each object that was last stored at or before the resourceVersion `checkpoint`.

    The patch is empty, and the server stores the object again if its bytes would differ. The work
    is done only when `due` finds nothing, so neither a restore of etcd nor a lost reply can leave
    an object out. `amend` gives the changes that an object's metadata needs, whatever its age. It
    sees the `managedFields`, and is not asked about an object that has been patched.
    """

    def __init__(
        self,
        kind: ResourceType,
        checkpoint: str,
        amend: Callable[[PartialObjectMetadata], Mapping[str, Any]] | None = None,
    ) -> None:
        self._kind = PartialObjectMetadata.of(kind)
        self._checkpoint = _number(checkpoint)
        self._amend = amend
        self._patched: dict[str, str] = {}
        """The version that the server answered each patch with, by the object's UID."""

    @staticmethod
    async def checkpoint(kind: ResourceType, client: Client) -> str:
        """Returns a resourceVersion that every object stored so far is at or before."""
        # No object has this name, so the reply is empty.
        none = {"metadata.name": "@"}
        empty = await client.list(PartialObjectMetadata.of(kind), field_selector=none)
        return str(_number(empty.resource_version))

    async def due(self, client: Client) -> tuple[list[DueObject], int]:
        """Returns the objects that are left to rewrite, and the number of all objects.

        The list ends before any patch, since the server soon forgets its later pages.
        """
        found, total, pacer = [], 0, Pacer()
        async for page in client.pages(self._kind, managed_fields=self._amend is not None):
            total += len(page)
            async for obj in pacer.each(page):
                if due := self._if_due(obj):
                    found.append(due)
        return found, total

    async def rewrite(self, client: Client, obj: DueObject) -> None:
        """The patch carries the object's version, so it never undoes another writer's change.

        An object that other writers keep changing is left to the next call of `due`.
        """
        for _ in range(_MAX_ATTEMPTS):
            patch = {"metadata": {**obj.changes, "resourceVersion": obj.resource_version}}
            try:
                stored = await client.patch(self._kind, obj.name, patch, namespace=obj.namespace)
            except (Conflict, NotFound):
                live = await self._read(client, obj)
                if live and live.resource_version == obj.resource_version:
                    raise  # The object has not changed, so something has refused the write.
                if live is None or (due := self._if_due(live)) is None:
                    return
                obj = due
            else:
                self._patched[stored.uid] = stored.resource_version
                return

    async def _read(self, client: Client, obj: DueObject) -> PartialObjectMetadata | None:
        """The role of Kubernetes' own migrator may list every kind, but not get it."""
        found = await client.list(
            self._kind,
            namespace=obj.namespace or None,
            field_selector={"metadata.name": obj.name},
            managed_fields=self._amend is not None,
        )
        return next((live for live in found if live.uid == obj.uid), None)

    def _if_due(self, obj: PartialObjectMetadata) -> DueObject | None:
        version, patched = obj.resource_version, self._patched.get(obj.uid)
        changes = self._amend(obj) if self._amend and not patched else {}
        if changes or (_number(version) <= self._checkpoint and version != patched):
            return DueObject(obj.namespace, obj.name, obj.uid, version, changes)
        return None
