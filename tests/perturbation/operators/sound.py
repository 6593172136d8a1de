"""Sound operators, with what makes it hard to tell that they are."""

import asyncio
import random
import secrets
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pyinformer import CustomResource, Finalizer, Manager, Model, RetryAfter
from pyinformer.api import content_hash
from pyinformer.api.core.v1 import ConfigMap, Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.client import AlreadyExists, KubernetesError, NotFound
from pyinformer.runtime import Denied, Permission
from tests.perturbation.operators.faulty import operator
from tests.perturbation.operators.gadgets import Gadget, GadgetStatus, part


@operator(owns=[ConfigMap])
async def plain(gadget, ctx):
    await ctx.apply(part(gadget), owner=gadget)
    await ctx.set_status(gadget, GadgetStatus(size=gadget.spec.size))


@operator(owns=[ConfigMap, Secret])
async def leaves_much_to_chance(gadget, ctx):
    """Its retries come only after ten minutes."""
    try:
        drawn = {
            "password": secrets.token_urlsafe(),
            "coin": random.choice("abc"),
            f"key-{secrets.token_hex(4)}": "a key that is random itself",
        }
        made = {"at": datetime.now(UTC).isoformat(), "epoch": str(time.time())}
        secret = Secret(metadata=ObjectMeta(name=gadget.name, annotations=made), string_data=drawn)
        secret = await ctx.create_if_absent(secret, owner=gadget)
        name = f"part-{uuid.uuid5(uuid.UUID(gadget.uid), 'part').hex[:8]}"
        await ctx.apply(part(gadget, name, labels={"hash": content_hash(secret)}), owner=gadget)
        if not await ctx.client.list(ConfigMap, namespace=gadget.namespace, selector="generated"):
            generated = part(gadget, generate_name="extra-", labels={"generated": "yes"})
            await ctx.client.create(generated.replace(data=None))
        await ctx.set_status(gadget, GadgetStatus(size=gadget.spec.size, note=name))
    except KubernetesError as error:
        raise RetryAfter(600) from error


@operator(owns=[ConfigMap])
async def never_rests(gadget, ctx):
    await ctx.apply(part(gadget), owner=gadget)


@never_rests.daemon(Gadget)
async def beat(gadget, ctx):
    while True:
        await ctx.set_status(gadget, lambda now: GadgetStatus(beats=now.status.beats + 1))
        await asyncio.sleep(0.1)


@operator(owns=[ConfigMap])
async def waits_for_the_clock(gadget, ctx):
    due = gadget.metadata.creation_timestamp + timedelta(seconds=3)
    if ctx.now() < due:
        ctx.requeue_after((due - ctx.now()).total_seconds())
    else:
        await ctx.apply(part(gadget), owner=gadget)


@operator(owns=[ConfigMap])
async def prepares_namespaces(gadget, ctx):
    await ctx.apply(part(gadget), owner=gadget)


@prepares_namespaces.daemon(Namespace, permissions=[Permission(ConfigMap, ["create"])])
async def prepare(namespace, ctx):
    """It is prompt in the first run, and slow in the others, as on a machine that has got busy."""
    if namespace.name.startswith("plan-"):
        await asyncio.sleep(0 if namespace.name.endswith("-0001") else 1)
        with suppress(AlreadyExists):
            metadata = ObjectMeta(name="settings", namespace=namespace.name)
            await ctx.client.create(ConfigMap(metadata=metadata))


def role_of(gadget):
    return ClusterRole(metadata=ObjectMeta(name="gadget", labels={"size": str(gadget.spec.size)}))


async def remove_role(gadget, ctx):
    with suppress(NotFound):
        await ctx.client.delete(ClusterRole, "gadget")


@operator(
    finalizer=Finalizer("perturb.test/role", remove_role),
    permissions=[Permission(ClusterRole, ["get", "create", "patch", "delete"])],
)
async def reaches_outside(gadget, ctx):
    await ctx.apply(role_of(gadget))


class WidgetSpec(Model):
    size: int = 1
    colour: str = ""


class OldWidgetSpec(Model):
    length: int = 1


class Widget(
    CustomResource[WidgetSpec, None], group="perturb.test", version="v1", storage=True
): ...


class OldWidget(
    CustomResource[OldWidgetSpec, None], group="perturb.test", version="v1beta1", kind="Widget"
): ...


with_webhooks = Manager("with-webhooks", crds=[Widget], namespace="workshop")


@with_webhooks.conversion(OldWidget, Widget)
def upgrade(old):
    return Widget(spec=WidgetSpec(size=old.spec.length))


@with_webhooks.conversion(Widget, OldWidget)
def downgrade(new):
    return OldWidget(spec=OldWidgetSpec(length=new.spec.size))


@with_webhooks.mutating(Widget)
async def paint(widget, admission):
    if widget.spec.size > 9:
        raise Denied("too large")
    return widget.replace(spec=widget.spec.replace(colour="blue"))


@with_webhooks.controller(Widget, owns=[ConfigMap])
async def reconcile(widget, ctx):
    await ctx.apply(part(widget, widget.spec.colour), owner=widget)
