"""The kind that the operators here look after, and the steps that they are tried with."""

import asyncio

from pyinformer import CustomResource, Model
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta


class GadgetSpec(Model):
    size: int = 1


class GadgetStatus(Model):
    size: int = 0
    beats: int = 0
    note: str = ""


class Gadget(CustomResource[GadgetSpec, GadgetStatus], group="perturb.test", version="v1"): ...


def part(gadget, name=None, **metadata):
    name = None if "generate_name" in metadata else name or gadget.name
    metadata = ObjectMeta(name=name, namespace=gadget.namespace, **metadata)
    return ConfigMap(metadata=metadata, data={"size": str(gadget.spec.size)})


async def create(client, namespace):
    metadata = ObjectMeta(name="gadget", namespace=namespace)
    await client.create(Gadget(metadata=metadata, spec=GadgetSpec(size=1)))


async def grow(client, namespace):
    await client.patch(Gadget, "gadget", {"spec": {"size": 2}}, namespace=namespace)


async def delete(client, namespace):
    await client.delete(Gadget, "gadget", namespace=namespace)


async def add_by_hand(client, namespace):
    """The part comes last, so an operator whose watches are in step never finds it alone."""
    metadata = ObjectMeta(name="other", namespace=namespace)
    gadget = await client.create(Gadget(metadata=metadata, spec=GadgetSpec()))
    await asyncio.sleep(0.3)
    await client.create(part(gadget, "extra", labels={"gadget": "other"}))
