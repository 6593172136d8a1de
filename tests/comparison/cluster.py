"""One side of the comparison: a control plane with nodes and a manager, and a view of it."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from manager_under_test import Managers, audit_arguments
from pyinformer import Client
from pyinformer.api.core.v1 import Namespace
from pyinformer.cache import SharedInformerFactory
from pyinformer.testing import ControlPlane, PodBehaviour, SimulatedNodes
from sandbox import Sandbox
from workloads import NEVER_READY

UNREADY = "unready"
"""A pod with this label fails its readiness probe."""
LINGERS = "lingers"
"""A pod with this label does not stop when it is deleted."""


class Cluster:
    def __init__(self, areas, plane, client, nodes, manager, stores):
        self.areas = areas
        self.manager = manager
        self.pulses = 0
        """How often every controller has been seen to do new work. This is the comparison's clock,
        which slows down with the machine."""
        self._plane = plane
        self._client = client
        self._nodes = nodes
        self._stores = stores

    async def sandbox(self, name):
        await self._client.create(Namespace(metadata={"name": name}))
        return Sandbox(self._client, name, self._plane, self._nodes.behave)

    def objects(self, namespace):
        found = []
        for kind, store in self._stores.items():
            if kind.resource_type.namespaced:
                found += store.list(namespace=namespace)
            else:
                found += [obj for obj in store.list() if obj.name.startswith(f"{namespace}-")]
        return found

    async def keep_pulsing(self):
        pulses = [area.pulse for area in self.areas if area.pulse]
        probes = {pulse: await self.sandbox(f"pulse-{at}") for at, pulse in enumerate(pulses)}
        for number in itertools.count(1):
            await asyncio.gather(*(pulse(ns, number) for pulse, ns in probes.items()))
            self.pulses = number
            await asyncio.sleep(0.2)


@asynccontextmanager
async def cluster(implementation, areas, flags, directory):
    directory.mkdir()
    # That plugin gives each pod a volume with a random name.
    arguments = [*audit_arguments(directory), "--disable-admission-plugins=ServiceAccount"]
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(ControlPlane(api_server_args=arguments))
        controllers = sorted({name for area in areas for name in area.controllers})
        manager = await Managers(plane, directory).switch_to(implementation, controllers, flags)
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
        nodes = await enter(SimulatedNodes(client))
        nodes.behave(PodBehaviour(ready_after=None), image=NEVER_READY)
        nodes.behave(PodBehaviour(ready_after=None), selector=UNREADY)
        nodes.behave(PodBehaviour(stop_after=None), selector=LINGERS)
        factory = await enter(SharedInformerFactory(client))
        kinds = {kind for area in areas for kind in area.kinds}
        stores = {kind: factory.informer(kind).store for kind in kinds}
        await factory.wait_for_sync(60)
        yield Cluster(areas, plane, client, nodes, manager, stores)


@asynccontextmanager
async def both_clusters(areas, directory):
    """The Go binary's and kcm's, started at the same time."""
    running = {}
    flags = [flag for area in areas for flag in area.flags(directory)]

    async def run(implementation):
        async with cluster(implementation, areas, flags, directory / implementation) as started:
            running[implementation] = started
            await started.keep_pulsing()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, "go")
        tasks.start_soon(run, "kcm")
        while len(running) < 2 or not all(each.pulses for each in running.values()):
            await asyncio.sleep(0.1)
        yield running["go"], running["kcm"]
        tasks.cancel_scope.cancel()
