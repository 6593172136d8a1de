"""Editing one workload in a `Sandbox`, and following what its controller makes of it."""


class Driver:
    """A subclass adds only what is particular to its kind."""

    source = None
    """The controller's name in Events."""

    def __init__(self, ns, obj):
        self.ns = ns
        self.obj = obj

    @classmethod
    async def of(cls, ns, manifest):
        return cls(ns, await ns.create(manifest))

    async def edit(self, **spec):
        await self.ns.patch(self.obj, spec=spec)

    async def annotate(self, annotations):
        await self.ns.patch(self.obj, metadata={"annotations": annotations})

    async def annotations(self):
        return await self.ns.annotations(self.obj)

    async def status(self):
        return (await self.ns.get(self.obj)).status

    async def conditions(self):
        return await self.ns.conditions(self.obj)

    async def reports(self, **counts):
        return await self.ns.reports(self.obj, **counts)

    async def events(self):
        return await self.ns.events(self.obj)

    async def has_event(self, type, reason, message):
        await self.ns.has_event(self.obj, self.source, type, reason, message)
