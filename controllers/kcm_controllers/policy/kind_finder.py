"""Resolves the kind in an owner or scale target reference to its resource, through discovery."""

import asyncio
import math

from pyinformer import Client
from pyinformer.api import PartialObjectMetadata, ResourceType
from pyinformer.client import KubernetesError, ServedKind, Subresource

_TTL_SECONDS = 30.0
_MISS_TTL_SECONDS = 1.0


class UnknownKind(ValueError):
    """The server does not serve the kind."""


def qualified(kind: ResourceType) -> str:
    """Returns the group-qualified resource name, such as `deployments.apps` or `pods`."""
    return f"{kind.plural}.{kind.group}".rstrip(".")


def scale_of(client: Client, kind: ServedKind, namespace: str, name: str) -> Subresource:
    target = PartialObjectMetadata.of(kind.resource_type)
    return client.subresource(target, name, "scale", namespace=namespace)


class KindFinder:
    """Caches discovery, so that references to unknown kinds cannot flood the server."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str], ServedKind] = {}
        self._read_at = -math.inf
        self._reading = asyncio.Lock()

    async def find(self, client: Client, api_version: str, kind: str) -> ServedKind:
        """Returns the kind in its preferred version, as the given one may no longer be served."""
        group, clock = api_version.rpartition("/")[0], asyncio.get_running_loop().time
        known = self._kinds.get((group, kind))
        if known and (self._reading.locked() or clock() - self._read_at <= _TTL_SECONDS):
            return known
        async with self._reading:
            if clock() - self._read_at > _MISS_TTL_SECONDS:
                try:
                    await self._discover(client)
                except KubernetesError:
                    if not known:
                        raise
                self._read_at = clock()
        if (group, kind) not in self._kinds:
            raise UnknownKind(f'no matches for kind "{kind}" in group "{group}"')
        return self._kinds[group, kind]

    async def _discover(self, client: Client) -> None:
        """Reads discovery again, keeping the known kinds of any group version that fails."""
        found = await client.discover()
        kinds = [k for k in self._kinds.values() if k.resource_type.api_version in found.failed]
        kinds += (each for each in found.kinds if each.preferred)
        self._kinds = {(k.resource_type.group, k.resource_type.kind): k for k in kinds}
