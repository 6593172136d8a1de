"""Deleting an object on the strength of what was read of it."""

from typing import Literal

from pyinformer import Client
from pyinformer.api import Resource
from pyinformer.client import NotFound


async def delete_as_read(
    client: Client,
    obj: Resource,
    propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
) -> bool:
    """False if it was gone already. Raises `Conflict` if it has changed or been replaced."""
    try:
        await client.delete(
            type(obj),
            obj.name,
            namespace=obj.namespace,
            uid=obj.uid,
            resource_version=obj.resource_version,
            propagation=propagation,
        )
    except NotFound:
        return False
    return True
