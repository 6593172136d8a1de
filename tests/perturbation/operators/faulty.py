"""An operator for each mistake. All but the last two work while nothing goes wrong."""

import asyncio
import secrets
from contextlib import suppress

from pyinformer import Manager, Watch
from pyinformer.api import owner_reference
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, ApiError, NotFound
from pyinformer.runtime import Permission
from tests.perturbation.operators.gadgets import Gadget, GadgetStatus, part

WRITE_PARTS = [Permission(ConfigMap, ["get", "list", "create", "patch", "delete"])]


def operator(**options):
    def make(reconcile):
        manager = Manager(reconcile.__name__.replace("_", "-"), crds=[Gadget])
        manager.controller(Gadget, **options)(reconcile)
        return manager

    return make


@operator(owns=[ConfigMap])
async def records_progress_first(gadget, ctx):
    if gadget.status.size != gadget.spec.size:
        await ctx.set_status(gadget, GadgetStatus(size=gadget.spec.size))
        await asyncio.sleep(0.6)  # This is longer than the silence that counts as settled.
        await ctx.apply(part(gadget), owner=gadget)


sizes = {}


@operator(owns=[ConfigMap])
async def remembers_the_last_size(gadget, ctx):
    await ctx.apply(part(gadget, f"size-{gadget.spec.size}"), owner=gadget)
    if (last := sizes.get(gadget.uid, gadget.spec.size)) != gadget.spec.size:
        with suppress(NotFound):
            await ctx.client.delete(ConfigMap, f"size-{last}", namespace=gadget.namespace)
    sizes[gadget.uid] = gadget.spec.size


passwords = {}


@operator(owns=[Secret])
async def remembers_the_password(gadget, ctx):
    data = {"password": passwords.setdefault(gadget.uid, secrets.token_bytes(12))}
    await ctx.apply(Secret(metadata=ObjectMeta(name=gadget.name), data=data), owner=gadget)


@operator(owns=[ConfigMap])
async def swallows_a_refusal(gadget, ctx):
    with suppress(ApiError):
        await ctx.apply(part(gadget), owner=gadget)


@operator(permissions=WRITE_PARTS)
async def trusts_its_cache(gadget, ctx):
    await ctx.set_status(gadget, GadgetStatus(size=gadget.spec.size))


@trusts_its_cache.controller(ConfigMap, reads=[Gadget])
async def sweep(config, ctx):
    name = config.metadata.labels.get("gadget")
    if name and ctx.caches[Gadget].get(f"{config.namespace}/{name}") is None:
        await ctx.client.delete(ConfigMap, config.name, namespace=config.namespace)


@operator(permissions=WRITE_PARTS)
async def generates_a_name(gadget, ctx):
    if not gadget.status.note:
        made = await ctx.client.create(part(gadget, generate_name="part-"))
        await ctx.set_status(gadget, GadgetStatus(note=made.name))


@operator()
async def writes_what_it_read_long_ago(gadget, ctx):
    if gadget.status.size != gadget.spec.size:
        await asyncio.sleep(0.5)
        await ctx.set_status(gadget, GadgetStatus(size=gadget.spec.size))


@operator(watches=[Watch(ConfigMap, lambda config, _: [config.key])], permissions=WRITE_PARTS)
async def ignores_its_deletion(gadget, ctx):
    """It makes its part again, and takes it back, whatever has become of the Gadget."""
    references = [owner_reference(gadget).to_dict() | {"blockOwnerDeletion": True}]
    found = ctx.caches[ConfigMap].get(gadget.key)
    patch = {"metadata": {"ownerReferences": references}}
    if found is None:
        with suppress(AlreadyExists):
            await ctx.client.create(part(gadget))
    if found is None or not found.owner_refs:
        await ctx.client.patch(ConfigMap, gadget.name, patch, namespace=gadget.namespace)


generations = {}


@operator(owns=[ConfigMap])
async def only_goes_forward(gadget, ctx):
    if gadget.metadata.generation > generations.get(gadget.uid, 0):
        await ctx.apply(part(gadget), owner=gadget)
        generations[gadget.uid] = gadget.metadata.generation


@operator()
async def lacks_a_permission(gadget, ctx):
    await ctx.client.create(part(gadget))


@operator(permissions=WRITE_PARTS, every=0.01)
async def runs_away(gadget, ctx):
    await ctx.client.create(part(gadget, generate_name="more-"))
