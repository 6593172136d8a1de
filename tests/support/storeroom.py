"""One scenario's volumes, classes and claims. Its class is named as its namespace."""

from contextlib import asynccontextmanager, suppress

from claims import volume, volume_claim
from pyinformer.api.core.v1 import Event, PersistentVolume, PersistentVolumeClaim
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.client import NotFound
from sandbox import becomes


class Storeroom:
    def __init__(self, ns):
        self.ns = ns
        self.made = []

    async def _create(self, obj):
        self.made.append(
            await (self.ns.create if obj.resource_type.namespaced else self.ns.client.create)(obj)
        )
        return self.made[-1]

    def named(self, name):
        return f"{self.ns.name}-{name}"

    async def volume(self, name, size="1Gi", metadata=None, **spec):
        spec = {"storageClassName": self.ns.name, **spec}
        return await self._create(volume(self.named(name), size, metadata, **spec))

    async def claim(self, name, size="1Gi", metadata=None, **spec):
        spec = {"storageClassName": self.ns.name, **spec}
        return await self._create(volume_claim(name, size, metadata, **spec))

    async def storage_class(self, metadata=None, **members):
        manifest = {"metadata": {"name": self.ns.name, **(metadata or {})}, **members}
        return await self._create(
            StorageClass.from_dict({"provisioner": "example.com/csi", **manifest})
        )

    def reference(self, claim):
        name, uid = (claim, None) if isinstance(claim, str) else (claim.name, claim.uid)
        return {"namespace": self.ns.name, "name": name, "uid": uid}

    async def volumes(self):
        """Each as its phase and the name of its claim."""
        return {
            each.name.removeprefix(self.named("")): (
                each.status.phase,
                each.spec.claim_ref and each.spec.claim_ref.name,
            )
            for each in await self.ns.list(PersistentVolume)
            if each.name.startswith(self.ns.name)
        }

    async def claims(self):
        """Each as its phase and the name of its volume."""
        return {
            each.name: (each.status.phase, each.spec.volume_name.removeprefix(self.named("")))
            for each in await self.ns.list(PersistentVolumeClaim)
        }

    async def are_available(self):
        async def phases():
            return {phase for phase, _ in (await self.volumes()).values()}

        await becomes(phases, {"Available"})

    async def tells(self, obj, *expected):
        """Wait for an Event with this type, reason and message."""

        async def told():
            events = await self.ns.client.list(
                Event, field_selector={"involvedObject.uid": obj.uid}
            )
            found = [(each.type, each.reason, each.message) for each in events]
            return expected if expected in found else found

        await becomes(told, expected)

    async def destroy(self, obj):
        with suppress(NotFound):
            await self.ns.delete(obj)
            await self.ns.patch(obj, metadata={"finalizers": None})


@asynccontextmanager
async def storeroom(ns):
    room = Storeroom(ns)
    try:
        yield room
    finally:
        for obj in reversed(room.made):
            await room.destroy(obj)
