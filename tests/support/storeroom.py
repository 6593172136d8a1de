"""One scenario's volumes, classes and claims. Its class is named as its namespace."""

from contextlib import asynccontextmanager, suppress

from claims import idle_pod, mounting, volume, volume_claim
from pyinformer.api.core.v1 import Event, Node, PersistentVolume, PersistentVolumeClaim
from pyinformer.api.storage.v1 import StorageClass, VolumeAttachment
from pyinformer.client import NotFound
from sandbox import becomes
from waiting import eventually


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

    async def node(self, name, managed=True):
        annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        metadata = {"name": self.named(name), "annotations": annotations if managed else {}}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        # Tainted, so that the scheduler keeps other scenarios' pods away.
        spec = {"taints": [{"key": "example.com/storage", "effect": "NoSchedule"}]}
        return await self._create(
            Node.from_dict({"metadata": metadata, "spec": spec, "status": status})
        )

    async def bound(self, name, **spec):
        """A claim and a volume of that name, bound by hand."""
        claim = await self.claim(name, volumeName=self.named(name))
        await self.ns.patch(claim, status={"phase": "Bound"})
        return await self.volume(name, claimRef=self.reference(claim), **spec)

    async def pod(self, name, node, *claims):
        volumes = [{**mounting(claim)[0], "name": claim} for claim in claims]
        return await self._create(idle_pod(name, nodeName=node.name, volumes=volumes))

    async def attachments(self):
        """By the short names of the volume and the node."""
        return {
            tuple(
                name.removeprefix(self.named(""))
                for name in (
                    each.spec.source.persistent_volume_name or each.name,
                    each.spec.node_name,
                )
            ): each
            for each in await self.ns.list(VolumeAttachment)
            if each.spec.node_name.startswith(self.ns.name)
        }

    async def attached(self):
        return set(await self.attachments())

    async def play_attacher(self, volume, node):
        """Wait for the attachment, and say that it is done."""

        async def asked():
            return (await self.attachments()).get((volume, node))

        return await self.ns.patch(
            await eventually(asked), status={"attached": True, "attachError": None}
        )

    async def listed(self, node):
        return {each.name for each in (await self.ns.get(node)).status.volumes_attached}

    def in_status(self, volume):
        return f"kubernetes.io/csi/d^{self.named(volume)}"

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
            await self.ns.delete(obj, grace_period_seconds=0)
            await self.ns.patch(obj, metadata={"finalizers": None})


@asynccontextmanager
async def storeroom(ns):
    room = Storeroom(ns)
    try:
        yield room
    finally:
        for obj in [*reversed(room.made), *(await room.attachments()).values()]:
            await room.destroy(obj)
