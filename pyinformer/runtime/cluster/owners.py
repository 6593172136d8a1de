"""Keeping owner references within their cluster, where any other gets its object collected."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.kinds import object_key, same_kind
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.cache.informer import Informer
from pyinformer.client import Client, KindNotServed, NotFound
from pyinformer.client.discovery import locate


@dataclass
class OwnersInCluster:
    """A client's `OwnerCheck`. It is needed once the manager has more than one cluster."""

    cluster: str
    client: Client
    informers: Mapping[tuple[type[Resource], bool], Informer[Any]]
    is_needed: bool = False

    async def check(self, obj: Resource) -> None:
        """Raises `ValueError` if writing `obj` would give it an owner that this cluster lacks."""
        for owner in obj.owner_refs:
            _, namespace = await locate(self.client.transport, type(obj), obj.namespace)
            if not await self._exists(owner, namespace):
                stored = await self._read(obj.resource_type, namespace, obj.name)
                if stored is None or all(each.uid != owner.uid for each in stored.owner_refs):
                    raise ValueError(
                        f"{obj!r} cannot be owned by {owner.kind} {owner.name}, which is not in "
                        f"the cluster {self.cluster!r}; an owner reference cannot cross clusters"
                    )

    async def _exists(self, owner: OwnerReference, namespace: str) -> bool:
        group, _, version = owner.api_version.rpartition("/")
        kind = ResourceType(group, version, owner.kind)
        for (cls, _is_optional), informer in self.informers.items():
            found = map(informer.store.get, (object_key(namespace, owner.name), owner.name))
            if same_kind(cls.resource_type, kind) and any(o and o.uid == owner.uid for o in found):
                return True
        live = await self._read(kind, namespace, owner.name)
        return live is not None and live.uid == owner.uid

    async def _read(self, kind: ResourceType, namespace: str, name: str) -> Resource | None:
        metadata = PartialObjectMetadata.of(kind)
        try:
            return (
                await self.client.get(metadata, name, namespace=namespace or None) if name else None
            )
        except (NotFound, KindNotServed):
            return None
