"""The named sets of `ctx.apply_all`, and deleting the children that a set no longer lists.

Each set has a field manager of its own. Nothing else marks a child as the set's, so no state goes
into labels, and a restart forgets nothing.
"""

from collections.abc import Container
from contextlib import suppress
from functools import partial

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.api.internal import is_terminating
from pyinformer.client import Client, NotFound, retry_on_conflict
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.controller.children.field_managers import FieldManagers
from pyinformer.runtime.controller.children.fights import Identity
from pyinformer.runtime.controller.children.managed_fields import read_with_managers
from pyinformer.runtime.controller.children.ownership import is_controlled_by


def identity_of(obj: Resource) -> Identity:
    return obj.resource_type.kind, obj.resource_type.group, obj.key


async def unlisted(
    caches: Caches,
    kinds: tuple[type[Resource], ...],
    owner: Resource,
    wanted: Container[Identity],
) -> list[Resource]:
    """The owner's cached children that the reconcile has not asked for in any way."""
    children = (child for kind in kinds for child in caches.owned(kind, owner))
    return [
        child
        async for child in Pacer().each(children)
        if identity_of(child) not in wanted and not is_terminating(child)
    ]


async def delete_if_in(
    sets: Container[str | None], cached: Resource, managers: FieldManagers, client: Client
) -> bool:
    """Deletes the child if a live read shows that it is still in one of the owner's `sets`."""
    assert cached.controller_ref is not None
    kind, name, namespace = type(cached), cached.name, cached.namespace

    async def attempt(owner_uid: str) -> bool:
        child = await read_with_managers(client, cached)
        if child is None or not is_controlled_by(child, owner_uid):
            return False
        if is_terminating(child) or managers.only_applier(child) not in sets:
            return False
        with suppress(NotFound):
            await client.delete(
                kind,
                name,
                namespace=namespace,
                uid=child.uid,
                resource_version=child.resource_version,
                propagation="Background",
            )
        return True

    return await retry_on_conflict(partial(attempt, cached.controller_ref.uid))
