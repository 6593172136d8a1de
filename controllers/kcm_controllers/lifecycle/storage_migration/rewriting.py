"""Finding the resource that a migration names, and rewriting its objects a few at a time."""

from collections import deque

from pyinformer import Client
from pyinformer.api import ResourceType
from pyinformer.api.storagemigration.v1 import StorageVersionMigration
from pyinformer.client import KubernetesError
from pyinformer.runtime.crds import DueObject, NotMigratable, Rewriter

_VERBS = ("update", "patch", "list")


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


class Backlog:
    """The objects that a migration has yet to rewrite, kept from one sync to the next."""

    def __init__(self, kind: ResourceType, checkpoint: str) -> None:
        self._rewriter = Rewriter(kind, checkpoint)
        self._todo: deque[DueObject] = deque()
        self._total = 0

    @property
    def progress(self) -> str:
        return f"{len(self._todo)}/{self._total}"

    async def advance(self, client: Client, most: int) -> bool:
        """Rewrites up to `most` objects, and returns whether none is left."""
        if not self._todo:
            due, self._total = await self._rewriter.due(client)
            if not due:
                return True
            self._todo.extend(due)
        for _ in range(min(most, len(self._todo))):
            await self._rewriter.rewrite(client, self._todo[0])
            self._todo.popleft()
        return False
