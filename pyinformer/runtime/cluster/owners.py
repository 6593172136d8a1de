"""Keeping owner references within their cluster, where any other gets its object collected."""

from collections.abc import Iterable
from typing import Any

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.kinds import object_key, same_kind
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.cache.informer import Informer
from pyinformer.client import Client, KindNotServed, NotFound
from pyinformer.client.internal import locate

_Informers = Iterable[tuple[tuple[type[Resource], bool], Informer[Any]]]


async def check_owners(cluster: str, client: Client, informers: _Informers, obj: Resource) -> None:
    """Raises `ValueError` if writing `obj` would give it an owner that this cluster lacks."""
    _, namespace = await locate(client, obj)
    for owner in obj.owner_refs:
        if not await _exists(client, informers, owner, namespace):
            stored = await _read(client, obj.resource_type, namespace, obj.name)
            if stored is None or all(each.uid != owner.uid for each in stored.owner_refs):
                raise ValueError(
                    f"{obj!r} cannot be owned by {owner.kind} {owner.name}, which is not in the "
                    f"cluster {cluster!r}; an owner reference cannot cross clusters"
                )


async def _exists(
    client: Client, informers: _Informers, owner: OwnerReference, namespace: str
) -> bool:
    group, _, version = owner.api_version.rpartition("/")
    kind = ResourceType(group, version, owner.kind)
    keys = object_key(namespace, owner.name), owner.name
    stores = (each.store for (cls, _), each in informers if same_kind(cls.resource_type, kind))
    if any(obj.uid == owner.uid for store in stores for obj in filter(None, map(store.get, keys))):
        return True
    live = await _read(client, kind, namespace, owner.name)
    return live is not None and live.uid == owner.uid


async def _read(client: Client, kind: ResourceType, namespace: str, name: str) -> Resource | None:
    if not name:
        return None
    try:
        return await client.get(PartialObjectMetadata.of(kind), name, namespace=namespace or None)
    except (NotFound, KindNotServed):
        return None
