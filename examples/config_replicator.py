"""Copies labelled ConfigMaps from a hub cluster to its members, and cleans up after them.

    MEMBERS=kubeconfigs/ pyinformer run config_replicator:manager

The hub is the cluster that the operator runs on. Each file in the directory is the kubeconfig of a
member. A ConfigMap labelled `replicator.example.com/role=original` is copied to all of them.

The hub has no finalizer, which a member that is down would hold up. Each member's janitor deletes
the copies whose original is gone, so a member also catches up when it returns.
"""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from pyinformer import Client, Context, Manager, Watch
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import NotFound
from pyinformer.runtime import CacheFilter, labels_match

ROLE = "replicator.example.com/role"

manager = Manager("config-replicator", caches=[CacheFilter(ConfigMap, selector=ROLE)])
namesake = Watch(ConfigMap, lambda other, _: [other.key], remote=True)
kubeconfigs = sorted(Path(os.environ.get("MEMBERS", "members")).glob("[!.]*"))


def role_of(obj: ConfigMap | None) -> str | None:
    return None if obj is None else obj.metadata.labels.get(ROLE)


def differ(one: ConfigMap, other: ConfigMap) -> bool:
    return (one.data, one.binary_data) != (other.data, other.binary_data)


@manager.lifespan
async def members(hub: Client) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for path in kubeconfigs:
            client = await stack.enter_async_context(Client.connect(kubeconfig=path))
            await stack.enter_async_context(manager.cluster(path.stem, client))
        yield


@manager.controller(ConfigMap, name="copier", watches=[namesake], remote_reads=[Namespace])
async def copy_to_members(original: ConfigMap, ctx: Context) -> None:
    if role_of(original) != "original":
        return
    metadata = ObjectMeta(name=original.name, namespace=original.namespace, labels={ROLE: "copy"})
    copy = ConfigMap(metadata=metadata, data=original.data, binary_data=original.binary_data)

    async def copy_to(member: Context) -> None:
        await member.create_if_absent(Namespace(metadata=ObjectMeta(name=copy.namespace)))
        present = await member.create_if_absent(copy)
        if differ(present, copy):  # The cache's version of a busy copy is never the latest.
            present = await member.client.get(ConfigMap, copy.name, namespace=copy.namespace)
        if role_of(present) == "copy":
            if differ(present, copy):
                changed = present.replace(data=copy.data, binary_data=copy.binary_data)
                await member.client.replace(changed)
        else:
            why = f"{member.cluster} has a ConfigMap of its own by this name"
            ctx.event(original, "InTheWay", why, warning=True)

    await ctx.clusters.each(copy_to)


@manager.controller(
    ConfigMap,
    name="janitor",
    each_cluster=True,
    when=labels_match({ROLE: "copy"}),
    watches=[namesake],
)
async def delete_orphan(copy: ConfigMap, ctx: Context) -> None:
    original = ctx.clusters["home"].caches[ConfigMap].get(copy.key)
    if role_of(copy) == "copy" and role_of(original) != "original":
        with suppress(NotFound):
            await ctx.client.delete(ConfigMap, copy.name, namespace=copy.namespace, uid=copy.uid)
