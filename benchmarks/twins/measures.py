"""Each twin converges, follows a change of every resource, and is then restarted."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.load import gauges
from benchmarks.load.measures import CPU, RSS, WALL
from benchmarks.measures import Results, Target, in_turns, of_peer, ratio
from benchmarks.rough.case import Scene
from benchmarks.rough.stage import free_port
from benchmarks.stage import GO_PEER, Peer, process_of
from benchmarks.twins import widgets
from benchmarks.twins.widgets import Widget
from pyinformer import Client, SharedInformerFactory
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.testing import ControlPlane, eventually, install_crds

NAME = "operator"
RESTART, REACTION = "writes after a restart", "idle reaction, ms"
_REACTIONS = 40
_RUN = Path(sys.executable).with_name("pyinformer"), "run", widgets.__file__
OURS = Peer("pyinformer", (*_RUN, "--qps=100000", "--burst=100000", "--trace-address=off"))
TWIN = Peer("controller-runtime", (GO_PEER.with_name("twin"),))

_WRITES = re.compile(
    rb'^apiserver_request_total{.*resource="(?:configmaps|widgets)"'
    rb'.*verb="(?:APPLY|PATCH|POST|PUT)".* (\S+)$',
    re.MULTILINE,
)
_RECONCILES = re.compile(r"^controller_runtime_reconcile_total{.* (\S+)$", re.MULTILINE)


async def _writes(client: Client) -> float:
    return sum(map(float, _WRITES.findall(await client.request("GET", "/metrics"))))


@asynccontextmanager
async def _operator(peer: Peer, plane: ControlPlane, port: int) -> AsyncIterator[int]:
    flags = f"--kubeconfig={plane.kubeconfig}", f"--health-address=127.0.0.1:{port}"
    async with process_of(peer.name, [*peer.command, *flags], plane.directory / "twin.log") as pid:
        yield pid


async def _until_all_are_reconciled(port: int, count: int) -> None:
    async def reconciles() -> float:
        async with session.get(f"http://127.0.0.1:{port}/metrics") as response:
            return sum(map(float, _RECONCILES.findall(await response.text())))

    async def has_begun() -> bool:
        return await reconciles() > 0

    async with aiohttp.ClientSession() as session:
        await eventually(has_begun, 120, ignoring=(aiohttp.ClientError,))
        before = 0.0
        while (now := await reconciles()) < count or now > before:
            before = now
            await asyncio.sleep(1)


async def run(peer: Peer, count: int) -> dict[str, float]:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(ControlPlane(scheduler=False))
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
        await install_crds(client, Widget)
        informers = await enter(SharedInformerFactory(client))
        owners, children = informers.informer(Widget), informers.informer(ConfigMap)
        scene, names = Scene(plane, client, "default", 1, stack), [f"w{n}" for n in range(count)]

        async def until_all_have(value: str) -> None:
            for key in (f"default/{name}" for name in names):
                await owners.wait_for(key, lambda w: w is not None and w.status.value == value)
                await children.wait_for(key, lambda c: c is not None and c.data["value"] == value)

        await scene.each(scene.create(Widget, name, spec={"value": "1"}) for name in names)

        async def reaction(name: str) -> float:
            await asyncio.sleep(0.03)
            began = time.monotonic()
            await client.patch(Widget, name, {"spec": {"value": "3"}})
            await owners.wait_for(
                f"default/{name}", lambda w: w is not None and w.status.value == "3"
            )
            return (time.monotonic() - began) * 1e3

        began = time.monotonic()
        async with _operator(peer, plane, free_port()) as pid:
            await until_all_have("1")
            await scene.each(client.patch(Widget, name, {"spec": {"value": "2"}}) for name in names)
            await until_all_have("2")
            figures = {CPU: gauges.cpu_seconds(pid), RSS: gauges.peak_rss(pid) / 2**20}
            figures[WALL] = time.monotonic() - began
            figures[REACTION] = median([await reaction(name) for name in names[:_REACTIONS]])
        before = await _writes(client)
        async with _operator(peer, plane, port := free_port()):
            await _until_all_are_reconciled(port, count)
        return {**figures, RESTART: await _writes(client) - before}


async def measure(rounds: int, scale: float) -> Results:
    count = max(1, round(3000 * scale))
    return await in_turns(NAME, (OURS, TWIN), rounds, lambda peer: run(peer, count))


TARGETS = [
    Target("an operator's CPU, to its twin's", ratio(CPU, (NAME, OURS), (NAME, TWIN)), most=0.6),
    Target("an operator's RSS, to its twin's", ratio(RSS, (NAME, OURS), (NAME, TWIN)), most=1.3),
    Target(
        "an operator's wall time, to its twin's", ratio(WALL, (NAME, OURS), (NAME, TWIN)), most=1.05
    ),
    Target(f"an operator's {RESTART}", of_peer(NAME, RESTART, OURS), most=0),
]
