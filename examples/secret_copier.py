"""Copies Secrets across namespaces, where both sides have agreed.

A Secret labelled `copier.example.com/share` is copied into each namespace whose label
`copier.example.com/from` names the Secret's namespace. Owner references cannot cross namespaces,
so a finalizer removes the copies.
"""

from contextlib import suppress

from pyinformer import Context, Finalizer, Index, Manager, Watch
from pyinformer.api.core.v1 import Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import NotFound
from pyinformer.runtime import Caches, Permission, labels_match

SHARE, FROM = "copier.example.com/share", "copier.example.com/from"

manager = Manager("secret-copier")


def is_shared(secret: Secret) -> bool:
    return SHARE in secret.metadata.labels


def original_of(secret: Secret) -> list[str]:
    """Its key, if this is a copy."""
    origin = secret.metadata.labels.get(FROM)
    return [f"{origin}/{secret.name}"] if origin else []


def wanted_in(namespace: Namespace, caches: Caches) -> list[str]:
    origin = namespace.metadata.labels.get(FROM)
    return [s.key for s in caches[Secret].list(namespace=origin, selector=SHARE)] if origin else []


def originals_named_like(secret: Secret, caches: Caches) -> list[str]:
    """A copy that changed needs repair, and a Secret that went may have been in a copy's way."""
    namespace = caches[Namespace].get(secret.namespace)
    origin = namespace and namespace.metadata.labels.get(FROM)
    return [*original_of(secret), *([f"{origin}/{secret.name}"] if origin else [])]


async def remove_copies(secret: Secret, ctx: Context, keep: frozenset[str] = frozenset()) -> None:
    for copy in ctx.caches[Secret].by_index("original", secret.key):
        if copy.namespace not in keep:
            with suppress(NotFound):
                await ctx.client.delete(Secret, copy.name, namespace=copy.namespace, uid=copy.uid)


@manager.controller(
    Secret,
    when=labels_match(SHARE),
    watches=[Watch(Namespace, wanted_in), Watch(Secret, originals_named_like)],
    indexes=[Index(Secret, "original", original_of)],
    finalizer=Finalizer("copier.example.com/copies", remove_copies, needed=is_shared),
    permissions=[Permission(Secret, ["create", "update", "delete"])],
)
async def reconcile(secret: Secret, ctx: Context) -> None:
    if not is_shared(secret):
        return
    targets = frozenset(
        namespace.name
        for namespace in ctx.caches[Namespace].list(selector={FROM: secret.namespace})
        if namespace.name != secret.namespace and not namespace.metadata.deletion_timestamp
    )
    await remove_copies(secret, ctx, keep=targets)
    for target in targets:
        metadata = ObjectMeta(name=secret.name, namespace=target, labels={FROM: secret.namespace})
        copy = Secret(metadata=metadata, type=secret.type, data=secret.data)
        present = await ctx.create_if_absent(copy)
        if present.data != secret.data:  # The cache's version of a busy copy is never the latest.
            present = await ctx.client.get(Secret, secret.name, namespace=target)
        if original_of(present) != [secret.key]:
            ctx.event(secret, "InTheWay", f"{present.key} is not a copy of it", warning=True)
        elif present.data != secret.data:
            await ctx.client.replace(present.replace(data=secret.data))
