"""One run: a new control plane, one controller manager at its default rate limits, some cases."""

import asyncio
import math
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NoReturn

import aiohttp
import anyio

from benchmarks.load import gauges
from benchmarks.load.stage import KCM, running
from benchmarks.rough.case import PATIENCE, Case, Scene, unique_name
from benchmarks.stage import Peer
from pyinformer import Client
from pyinformer.api.coordination.v1 import Lease
from pyinformer.testing import ControlPlane, eventually

START = "from the Lease to the bystander's first service, s"
_PROBE_INTERVAL = 0.02


@dataclass
class RoughRun:
    longest_stall: float = 0
    peak_rss: int = 0
    cpu: float = 0
    waits: dict[str, list[float]] = field(default_factory=dict)
    """For each case, the seconds that its bystander waited each time."""
    timings: dict[str, float] = field(default_factory=dict)
    kept_lease: bool = False
    log: str = ""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


async def probe(peer: Peer, port: int, run: RoughRun) -> NoReturn:
    """Times a page that kcm can only answer from the event loop of its controllers."""
    url = f"https://127.0.0.1:{port}/{'readyz' if peer == KCM else 'healthz'}"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:

        async def ask() -> None:
            async with session.get(url) as response:
                await response.read()

        await eventually(ask, PATIENCE, ignoring=(aiohttp.ClientError,))
        while True:
            began = monotonic()
            await ask()
            run.longest_stall = max(run.longest_stall, monotonic() - began)
            await asyncio.sleep(_PROBE_INTERVAL)


async def _lease(client: Client) -> Lease:
    return await client.get(Lease, "kube-controller-manager", namespace="kube-system")


async def _play(
    case: Case, tenant: Scene, other: Scene, run: RoughRun, longest_wait: float
) -> None:
    waits = run.waits[case.name] = []

    async def be_served() -> None:
        with anyio.move_on_after(longest_wait):
            await case.bystander(other)

    async with tenant.timed(START):
        await be_served()

    async def provoke() -> None:
        ends = monotonic() + case.seconds * min(1, max(tenant.scale, 0.5))
        if case.provoke is not None:
            await case.provoke(tenant)
        await asyncio.sleep(ends - monotonic())

    async with asyncio.TaskGroup() as group:
        provoking = group.create_task(provoke())
        is_last = False
        while not is_last:
            is_last, began = provoking.done(), monotonic()
            await be_served()
            waits.append(monotonic() - began)
            is_last = is_last or (provoking.done() and waits[-1] >= longest_wait)
            await asyncio.wait([provoking], timeout=1)
    run.timings |= tenant.timings


async def run_cases(
    peer: Peer, cases: Sequence[Case], scale: float, longest_wait: float = math.inf
) -> RoughRun:
    """Raises if the manager exits, or leaves a bystander unserved.

    With `longest_wait`, a bystander gives up after so many seconds, which count as its wait.
    """
    run, port = RoughRun(), free_port()
    flags = [f"--secure-port={port}", "--bind-address=127.0.0.1"]
    flags += ["--v=4", *(flag for case in cases for flag in case.kcm_flags)] if peer == KCM else []
    flags += [flag for case in cases for flag in case.flags]
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        server_flags = [flag for case in cases for flag in case.server_flags]
        plane = await enter(ControlPlane(scheduler=False, api_server_args=server_flags))
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None, timeout=120))
        blank = Scene(plane, client, "", scale, stack)
        scenes = [
            [replace(blank, namespace=unique_name(), timings={}) for _ in "ab"] for _ in cases
        ]
        for case, (tenant, other) in zip(cases, scenes, strict=True):
            await tenant.open()
            await other.open()
            if case.prepare is not None:
                await case.prepare(tenant)
        async with running(peer, plane, flags) as pid, anyio.create_task_group() as probing:
            probing.start_soon(probe, peer, port, run)
            first = await eventually(lambda: _lease(client), PATIENCE)
            async with anyio.create_task_group() as group:
                for case, (tenant, other) in zip(cases, scenes, strict=True):
                    group.start_soon(_play, case, tenant, other, run, longest_wait)
            run.peak_rss, run.cpu = gauges.peak_rss(pid), gauges.cpu_seconds(pid)
            run.kept_lease = (await _lease(client)).spec.acquire_time == first.spec.acquire_time
            probing.cancel_scope.cancel()
        run.log = await anyio.Path(plane.directory / "manager.log").read_text(errors="replace")
    return run
