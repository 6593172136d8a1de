"""Custom resources that are stored in an earlier version of their CRD, and migrating them."""

import uuid

from kcm.served_apis import in_version
from objects import fresh_group, install_crd
from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.storagemigration.v1 import StorageVersionMigration
from waiting import eventually

AlphaMigration = in_version(StorageVersionMigration, "v1alpha1")


class StaleWidgets:
    def __init__(self, ns, group):
        self._ns = ns
        self.group = group
        self.kind = Unstructured.of(f"{group}/v1", "Widget")

    @classmethod
    async def made_in(cls, ns, count):
        self = cls(ns, fresh_group())
        await install_crd(ns.client, self.group)
        for name in *(f"w{index}" for index in range(count)), "probe":
            probe = await ns.create(self.kind.from_dict({"metadata": {"name": name}}))
        [old] = (await self.crd()).spec.to_dict()["versions"]
        await self.change_crd(versions=[{**old, "storage": False}, {**old, "name": "v2"}])

        async def is_stored_anew():
            return (await ns.patch(probe, metadata={})).resource_version != probe.resource_version

        await eventually(is_stored_anew)
        return self

    async def crd(self):
        return await self._ns.client.get(CustomResourceDefinition, f"widgets.{self.group}")

    async def change_crd(self, **spec):
        await self._ns.client.patch(
            CustomResourceDefinition, f"widgets.{self.group}", {"spec": spec}
        )

    async def versions(self):
        return {w.resource_version for w in await self._ns.list(self.kind) if w.name != "probe"}

    async def touch_another(self, value):
        await self._ns.client.patch(
            self.kind, "probe", {"seen": str(value)}, namespace=self._ns.name
        )

    async def migrate(self, kind, resource="widgets"):
        target = {"group": self.group, "resource": resource}
        target |= {"version": "v2"} if kind is AlphaMigration else {}
        metadata = {"name": f"m{uuid.uuid4().hex[:10]}"}
        return await self._ns.client.create(
            kind.from_dict({"metadata": metadata, "spec": {"resource": target}})
        )


async def conditions_of(client, obj):
    return {c.type: c for c in (await client.get(type(obj), obj.name)).status.conditions}


async def ending_of(client, migration):
    """The type and the reason of the condition that ended the migration, or None."""
    true = [c for c in (await conditions_of(client, migration)).values() if c.status == "True"]
    return (true[0].type, true[0].reason) if len(true) == 1 and true[0].type != "Running" else None
