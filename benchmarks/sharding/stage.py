"""The replicas' processes, and the objects that they share out."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import count

import msgspec

from benchmarks.sharding.replica import LABEL, SHARDING, Report, Setting
from benchmarks.stage import ROOT, BenchmarkError
from pyinformer import Client
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import ControlPlane, eventually, install_crds
from tools.servers.mixed_plane import MixedPlane, is_mixed

_WRITERS = 8


class Replica:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process

    async def report(self, *, with_store: bool = False) -> Report:
        assert self.process.stdin is not None
        self.process.stdin.write(b"store\n" if with_store else b"\n")
        return await self.read()

    async def read(self) -> Report:
        assert self.process.stdout is not None
        if not (line := await self.process.stdout.readline()):
            raise BenchmarkError("a replica has exited")
        return msgspec.json.decode(line, type=Report)


class Stage:
    def __init__(self, plane: ControlPlane, client: Client, kind: type[ConfigMap]) -> None:
        self.replicas: list[Replica] = []
        self.began: list[tuple[float, str]] = []
        """The periodic reconciles that any replica has reported."""
        self._plane, self._client, self._kind = plane, client, kind
        self._values = count()

    async def create(self, namespaces: int, each: int) -> list[tuple[str, str]]:
        """Returns each object's namespace and name."""
        # The server's hash would put names that differ only at the end into one shard.
        names = [f"{n}-tenant" for n in range(namespaces)]
        for name in names:
            await self._client.create(Namespace(metadata=ObjectMeta(name=name)))
        keys = [(namespace, f"object-{n}") for n in range(each) for namespace in names]
        await self.write(keys)
        return keys

    async def write(self, keys: Iterable[tuple[str, str]]) -> None:
        """Creates or changes these objects, of 1 KB each."""
        left, data = iter(keys), {"value": f"{next(self._values):0500}"}

        async def write_some() -> None:
            for namespace, name in left:
                metadata = ObjectMeta(name=name, namespace=namespace, labels={LABEL: "yes"})
                await self._client.apply(
                    self._kind(metadata=metadata, data=data), field_manager="u"
                )

        await asyncio.gather(*(write_some() for _ in range(_WRITERS)))

    async def start(self, *arguments: float) -> None:
        """Adds a replica with the arguments of `replica.py`, and waits until it has its share."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.sharding.replica", self._plane.kubeconfig),
            self._kind.__name__,
            *map(str, arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=ROOT,
            limit=2**26,
        )
        self.replicas.append(Replica(process))
        await self.until_balanced()

    async def stop(self, *, gracefully: bool) -> None:
        """Ends the oldest replica."""
        await self.reports()
        replica = self.replicas.pop(0)
        if gracefully:
            replica.process.terminate()
            self.began += (await replica.read()).began
        else:
            replica.process.kill()
        await replica.process.communicate()

    async def reports(self, *, with_store: bool = False) -> list[Report]:
        reports = [await each.report(with_store=with_store) for each in self.replicas]
        self.began += [began for each in reports for began in each.began]
        return reports

    async def until_balanced(self) -> None:
        async def is_balanced() -> bool:
            held = [each.shards for each in await self.reports()]
            return sum(held) == SHARDING.shards and max(held) - min(held) <= 1

        await eventually(is_balanced, 120)

    async def until_quiet(self) -> list[Report]:
        """Waits until no replica has reconciled anything for a second."""
        before = None
        while True:
            reports = await self.reports()
            if (counts := [each.reconciles for each in reports]) == before:
                return reports
            before = counts
            await asyncio.sleep(1)


async def _install_setting(client: Client) -> None:
    kind = Setting.resource_type
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind.kind, "plural": kind.plural}
    spec = {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]}
    manifest = {"metadata": {"name": f"{kind.plural}.{kind.group}"}, "spec": spec}
    await install_crds(client, CustomResourceDefinition.from_dict(manifest))


@asynccontextmanager
async def staged(shards_lists: bool | None) -> AsyncIterator[Stage]:
    """With `shards_lists` given, the newest release serves a custom kind, with that gate so set."""
    if shards_lists is None:
        plane = ControlPlane(scheduler=False)
    elif is_mixed():
        plane = MixedPlane(scheduler=False, shards_lists=shards_lists)
    else:
        raise BenchmarkError("the server for custom kinds is not built; run `make bench`")
    async with plane, Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client:
        if shards_lists is not None:
            await _install_setting(client)
        stage = Stage(plane, client, ConfigMap if shards_lists is None else Setting)
        try:
            yield stage
        finally:
            for process in (each.process for each in stage.replicas):
                if process.returncode is None:
                    process.kill()
                await process.communicate()
