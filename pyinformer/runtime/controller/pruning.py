"""Deleting the children that `ctx.apply_all` no longer lists.

Nothing marks such a child but the server's own record of who applied it, in `managedFields`. Each
candidate is read from the server, once for each of its versions.
"""

from contextlib import suppress

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.client import NotFound
from pyinformer.runtime.controller.apply import kind_and_key
from pyinformer.runtime.controller.context import Context, services_of, state_of


async def prune(ctx: Context) -> None:
    state, services, pacer = state_of(ctx), services_of(ctx), Pacer()
    for owner in state.owners_to_prune.values():
        for kind in services.owned_kinds:
            async for child in pacer.each(ctx.caches.owned(kind, owner)):
                if not (child.metadata.deletion_timestamp or state.applier.spares(child)):
                    with suppress(NotFound):
                        await _delete_if_applied(ctx, child, owner)


async def _delete_if_applied(ctx: Context, cached: Resource, owner: Resource) -> None:
    kind, name, namespace = type(cached), cached.name, cached.namespace
    child = await ctx.client.get(kind, name, namespace=namespace, managed_fields=True)
    ours = services_of(ctx).field_manager, "Apply", ""
    entries = ((e.manager, e.operation, e.subresource) for e in child.metadata.managed_fields)
    is_owned = child.controller_ref is not None and child.controller_ref.uid == owner.uid
    if not is_owned or ours not in entries:
        state_of(ctx).applier.note_not_applied(child)
        return
    # A Job would otherwise orphan its pods.
    await ctx.client.delete(
        kind,
        name,
        namespace=namespace,
        uid=child.uid,
        resource_version=child.resource_version,
        propagation="Background",
    )
    ctx.log.info("deleted %s, which is no longer among its children", kind_and_key(child))
