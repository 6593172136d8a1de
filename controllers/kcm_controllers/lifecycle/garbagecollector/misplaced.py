"""Warning of owner references that hold the UID of an object in another namespace."""

import asyncio
from typing import NoReturn

from kcm_controllers.lifecycle.garbagecollector.graph import Graph
from pyinformer.api import Resource
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.runtime import Pacer, TaskContext

# After a search, the next one waits this many times as long as that one took.
_PAUSE_FACTOR = 20


class MisplacedOwners:
    """Looks for a UID among objects of every kind, since the reference's kind may be wrong too.

    An index of UIDs would cost memory for every object of the cluster. Such references are rare, so
    the caches are searched instead, in the background and for many references at once.
    """

    def __init__(self, ctx: TaskContext, graph: Graph) -> None:
        self._ctx = ctx
        self._graph = graph
        # This maps an owner's UID and a dependent's UID to that dependent and its reference.
        self._sought: dict[str, dict[str, tuple[Resource, OwnerReference]]] = {}
        self._wanted = asyncio.Event()

    def check(self, dependent: Resource, reference: OwnerReference) -> None:
        """Has the reference reported soon, if its UID turns out to be in another namespace."""
        if self._graph.is_unknown(dependent, reference):
            self._sought.setdefault(reference.uid, {})[dependent.uid] = dependent, reference
            self._wanted.set()

    def report(self, dependent: Resource, reference: OwnerReference) -> None:
        owner = (
            f"{reference.api_version}/{reference.kind}, namespace: {dependent.namespace}, "
            f"name: {reference.name}, uid: {reference.uid}"
        )
        message = f'ownerRef [{owner}] does not exist in namespace "{dependent.namespace}"'
        self._ctx.event(dependent, "OwnerRefInvalidNamespace", message, warning=True)

    async def run(self) -> NoReturn:
        clock = asyncio.get_running_loop().time
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            began = clock()
            await self._search()
            await asyncio.sleep(_PAUSE_FACTOR * (clock() - began))

    async def _search(self) -> None:
        sought, self._sought, pacer = self._sought, {}, Pacer()
        objects = pacer.each(self._graph.namespaced_objects())
        for owner in [obj async for obj in objects if obj.uid in sought]:
            async for dependent, reference in pacer.each(sought.pop(owner.uid, {}).values()):
                if dependent.namespace != owner.namespace:
                    self.report(dependent, reference)
