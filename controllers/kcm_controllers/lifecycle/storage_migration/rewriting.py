"""Finding and rewriting the objects that were last stored before a migration began."""

from collections import deque
from functools import partial

from kcm_controllers.common.live import list_live, retry_live
from pyinformer import Client
from pyinformer.api import PartialObjectMetadata, ResourceType
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storagemigration.v1 import StorageVersionMigration
from pyinformer.client import KubernetesError
from pyinformer.runtime import Pacer

_VERBS = ("update", "patch", "list")


class NotMigratable(Exception):
    """The migration can never succeed. The message goes into its `Failed` condition."""


class NotDiscovered(NotMigratable):
    """The server does not serve the resource, though it may be about to."""


async def find_kind(migration: StorageVersionMigration, client: Client) -> ResourceType:
    target, discovery = migration.spec.resource, await client.discover()
    version = target.to_dict().get("version")  # Only v1alpha1 names one.
    for served in discovery.kinds:
        kind = served.resource_type
        is_wanted = kind.version == version if version else served.preferred
        if is_wanted and (kind.group, kind.plural) == (target.group, target.resource):
            if not served.verbs.issuperset(_VERBS):
                name = f"{kind.group}/{kind.version}, Resource={kind.plural}"
                raise NotMigratable(
                    f'resource "{name}" does not support discovery operations: [{" ".join(_VERBS)}]'
                )
            return kind
    if any(each.partition("/")[0] == target.group for each in discovery.failed):
        raise KubernetesError(f"the server cannot tell what the group {target.group} serves")
    raise NotDiscovered("resource does not exist in discovery")


async def latest_version(kind: ResourceType, client: Client) -> str:
    """Returns a resourceVersion that every object stored so far is at or before."""
    # No object has this name, so the reply is empty.
    empty = await client.list(PartialObjectMetadata.of(kind), field_selector={"metadata.name": "@"})
    return str(_number(empty.resource_version))


def _number(version: str) -> int:
    if not (version.isascii() and version.isdigit()):
        raise NotMigratable(f"the resource's resourceVersion {version!r} is not a number")
    return int(version)


class Rewriter:
    """Patches each object with nothing. The server then stores it again if its bytes would differ.

    The work is done only when a new list shows nothing to do, so neither a restore of etcd nor a
    lost reply can leave an object out.
    """

    def __init__(self, kind: ResourceType, checkpoint: str) -> None:
        self._kind = PartialObjectMetadata.of(kind)
        self._checkpoint = _number(checkpoint)
        self._todo: deque[tuple[str, str, str, str]] = deque()
        self._verified: set[tuple[str, str]] = set()
        """The UID and version of each object that the server found no need to store again."""
        self._total = 0

    @property
    def progress(self) -> str:
        return f"{len(self._todo)}/{self._total}"

    async def advance(self, client: Client, most: int) -> bool:
        """Rewrites up to `most` objects, and returns whether none is left."""
        if not self._todo:
            await self._list(client)
            if not self._todo:
                return True
        for _ in range(min(most, len(self._todo))):
            namespace, name, uid, version = self._todo[0]
            metadata = ObjectMeta(
                name=name, namespace=namespace or None, uid=uid, resource_version=version
            )
            await retry_live(
                client, self._kind(metadata=metadata), partial(self._rewrite, client), list_live
            )
            self._todo.popleft()
        return False

    def _is_due(self, obj: PartialObjectMetadata) -> bool:
        is_old = _number(obj.resource_version) <= self._checkpoint
        return is_old and (obj.uid, obj.resource_version) not in self._verified

    async def _list(self, client: Client) -> None:
        """The list ends before any patch, since the server soon forgets its later pages."""
        found, total, pacer = [], 0, Pacer()
        async for page in client.pages(self._kind):
            total += len(page)
            async for obj in pacer.each(page):
                if self._is_due(obj):
                    found.append((obj.namespace, obj.name, obj.uid, obj.resource_version))
        self._todo, self._total = deque(found), total

    async def _rewrite(self, client: Client, obj: PartialObjectMetadata) -> None:
        if self._is_due(obj):
            patch = {"metadata": {"resourceVersion": obj.resource_version}}
            stored = await client.patch(self._kind, obj.name, patch, namespace=obj.namespace)
            if self._is_due(stored):
                self._verified.add((stored.uid, stored.resource_version))
