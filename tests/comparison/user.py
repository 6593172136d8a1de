"""Someone who works in one namespace of one cluster, choosing at random."""

import random

from tests.comparison.normalising import Normaliser, canonical, title


class NothingToDo(Exception):
    """The action does not apply to what exists. It must not have written anything."""


class User:
    """Two with the same seed choose alike, for as long as their namespaces compare equal."""

    def __init__(self, cluster, ns, seed, stack):
        self.cluster = cluster
        self.ns = ns
        self.stack = stack
        """What is entered here lasts until the end of the sequence."""
        self.done = set()
        """Marks of the actions that may be taken only once."""
        self.random = random.Random(seed)
        self.normaliser = Normaliser(cluster.areas)
        self._objects = []
        self._titles = {}

    def look(self):
        """Gives the normalised objects. Choices are made from the latest look."""
        objects = self.cluster.objects(self.ns.name)
        wire = [{**obj.to_dict(), "kind": obj.resource_type.kind} for obj in objects]
        pairs = sorted(zip(self.normaliser(wire), objects, strict=True), key=_by_content)
        self._objects = [obj for _, obj in pairs]
        self._titles = {obj.uid: title(normal) for normal, obj in pairs}
        return [normal for normal, _ in pairs]

    def all(self, *kinds, where=lambda obj: True):
        return [obj for obj in self._objects if isinstance(obj, kinds) and where(obj)]

    def pick(self, *kinds, where=lambda obj: True):
        return self.choose(*self.all(*kinds, where=where))

    def choose(self, *options):
        if not options:
            raise NothingToDo
        return self.random.choice(options)

    def free_name(self, kind, *names):
        taken = {obj.name for obj in self.all(kind)}
        return self.choose(*(name for name in names if name not in taken))

    def title(self, obj):
        return self._titles[obj.uid]

    async def create(self, manifest, details):
        await (self.ns if manifest.resource_type.namespaced else self.ns.client).create(manifest)
        return f"create {manifest.resource_type.kind} {manifest.name} {canonical(details)}"

    async def patch(self, obj, **sections):
        await self.ns.patch(obj, **sections)
        return f"patch {self.title(obj)} {canonical(sections)}"

    async def delete(self, obj, propagations=("Background", "Foreground", "Orphan")):
        propagation = self.choose(*propagations)
        await self.ns.delete(obj, propagation=propagation)
        return f"delete {self.title(obj)} ({propagation})"


def _by_content(pair):
    return canonical(pair[0])
