"""One pass of deleting what a namespace holds."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from kcm_controllers.lifecycle.namespace.status import Findings, describe_failed_groups
from pyinformer import Client
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource
from pyinformer.api.core.v1 import Pod
from pyinformer.client import ApiError, KubernetesError, NotFound, ServedKind
from pyinformer.runtime import Pacer

# How a server says that a kind lacks a verb, or is no longer there.
_UNSUPPORTED = (404, 405)


async def delete_content(client: Client, namespace: str) -> Findings:
    """Pods go first, so that none runs on without its network policy or its credentials.

    If the pods cannot be listed or deleted at all, the other kinds do not wait for them.
    """
    try:
        discovery = await client.discover()
    except (KubernetesError, DecodeError) as error:
        return Findings(discovery_failure=str(error))
    found = Findings(describe_failed_groups(discovery.failed))
    kinds = [
        each
        for each in discovery.kinds
        if each.preferred and each.resource_type.namespaced and "delete" in each.verbs
    ]
    pods = [each for each in kinds if each.resource_type == Pod.resource_type]
    for stage in pods, [each for each in kinds if each not in pods]:
        async with anyio.create_task_group() as group:
            for served in stage:
                group.start_soon(_empty, client, namespace, served, found)
        if found.resources:
            break
    return found


async def _empty(client: Client, namespace: str, served: ServedKind, found: Findings) -> None:
    kind = PartialObjectMetadata.of(served.resource_type)
    try:
        objects = await _list(client, namespace, kind) if "list" in served.verbs else None
        if objects == []:
            return
        if not ("deletecollection" in served.verbs and await _delete_all(client, namespace, kind)):
            for obj in objects or ():
                with suppress(NotFound):
                    await client.delete(
                        kind, obj.name, namespace=namespace, uid=obj.uid, propagation="Background"
                    )
        if objects is not None:
            async for obj in Pacer().each(await _list(client, namespace, kind) or ()):
                found.note_remaining([obj])
    except (KubernetesError, DecodeError) as error:
        found.errors.append(str(error))


async def _list(client: Client, namespace: str, kind: type[Resource]) -> Sequence[Resource] | None:
    try:
        return await client.list(kind, namespace=namespace)
    except ApiError as error:
        if error.code not in _UNSUPPORTED:
            raise
        return None


async def _delete_all(client: Client, namespace: str, kind: type[Resource]) -> bool:
    try:
        await client.delete_collection(kind, namespace=namespace, propagation="Background")
    except ApiError as error:
        if error.code not in _UNSUPPORTED:
            raise
        return False
    return True
