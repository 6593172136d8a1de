"""A private copy of a control plane, in which the plans run.

On the original, a restore would undo other tests' writes, the garbage collector would delete their
objects, and the operator would reconcile them.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from pyinformer.api import ResourceType
from pyinformer.client import Client
from pyinformer.testing.control_plane.control_plane import ControlPlane
from pyinformer.testing.control_plane.process import Process
from pyinformer.testing.kubelet.nodes import SimulatedNodes
from pyinformer.testing.local_cluster import fixture_controllers, fixture_nodes, running_kcm
from pyinformer.testing.perturbation.journal import Journal
from pyinformer.testing.provisioner import simulated_storage

_SCHEDULER = "kube-scheduler"


class _Copy(ControlPlane):
    """It starts from the original's data, and stores JSON, which the journal can read."""

    def __init__(self, original: ControlPlane, data: Path) -> None:
        super().__init__(
            scheduler=original.options.scheduler,
            api_server_args=[
                *original.options.api_server_args,
                "--storage-media-type=application/json",
            ],
            version=original.options.version,
        )
        self._data = data
        self._scheduler: tuple[Process, Sequence[str | Path]] | None = None

    async def spawn(self, name: str, command: Sequence[str | Path]) -> Process:
        etcd = self.etcd_tools
        if name == "etcd" and not await anyio.Path(etcd.data).exists():
            await anyio.Path(await etcd.unpack(self._data)).rename(etcd.data)
        process = await super().spawn(name, command)
        if name == _SCHEDULER:
            self._scheduler = process, command
        return process

    async def restore(self, snapshot: Path, *, bump_revision: bool = False) -> None:
        if self._scheduler is not None:
            await self._scheduler[0].stop()
        await super().restore(snapshot, bump_revision=bump_revision)
        if self._scheduler is not None:
            await self.spawn(_SCHEDULER, self._scheduler[1])


class Cluster:
    def __init__(
        self, original: ControlPlane, plane: ControlPlane, admin: Client, journal: Journal
    ) -> None:
        self.original, self.plane, self.admin, self.journal = original, plane, admin, journal
        self.namespaces: set[str] = set()
        """These have been handed to runs."""
        self._resources: dict[tuple[str, str], ResourceType] = {}
        self._controllers: Sequence[str] = ()
        self._kcm = AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def copy_of(cls, original: ControlPlane) -> AsyncIterator["Cluster"]:
        async with AsyncExitStack() as stack:
            enter, data = stack.enter_async_context, anyio.Path(await original.snapshot())
            try:
                plane = await enter(_Copy(original, Path(data)))
            finally:
                await data.unlink()
            admin = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
            yield cls(original, plane, admin, await enter(Journal.of(plane)))

    @asynccontextmanager
    async def with_controllers(self, controllers: Sequence[str] | None) -> AsyncIterator[None]:
        """Runs these of kcm's controllers, and the nodes and the storage that go with them.

        The default is what the fixtures run on the original, and at least the garbage collector.
        """
        if controllers is None:
            controllers = ["*" if self.original in fixture_controllers else "garbagecollector"]
        self._controllers, theirs = controllers, fixture_nodes.get(self.original)
        async with AsyncExitStack() as stack:
            if theirs is not None or "*" in controllers:
                nodes = SimulatedNodes(self.admin)
                if theirs is not None:
                    nodes.rules = theirs.rules  # What the test tells its nodes holds here too.
                await stack.enter_async_context(nodes)
            if "*" in controllers:
                await stack.enter_async_context(simulated_storage(self.admin))
            stack.push_async_callback(self._kcm.aclose)
            await self._start_kcm()
            yield

    async def _start_kcm(self) -> None:
        if self._controllers:
            kcm = running_kcm(self.plane, self.admin, self._controllers)
            await self._kcm.enter_async_context(kcm)

    async def restore(self, snapshot: Path, revision: int, *, bump_revision: bool) -> None:
        """The stopped journal goes on from `revision`. Only the operator keeps its caches."""
        await self._kcm.aclose()
        await self.plane.restore(snapshot, bump_revision=bump_revision)
        await anyio.Path(snapshot).unlink()
        self.journal.follow(revision)
        await self._start_kcm()

    async def resource(self, group: str, plural: str) -> ResourceType | None:
        """None stands for a resource that the server does not serve."""
        if (group, plural) not in self._resources:
            for served in (await self.admin.discover()).kinds:
                if served.preferred:
                    kind = served.resource_type
                    self._resources[kind.group, kind.plural or ""] = kind
        return self._resources.get((group, plural))
