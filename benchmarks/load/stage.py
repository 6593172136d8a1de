"""One run: a new control plane, one controller manager, and the rollouts."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.load import gauges
from benchmarks.load.rollouts import NAMESPACE, REPLICAS, Rollouts
from benchmarks.stage import BenchmarkError, Peer, process_of
from pyinformer import Client, SharedInformerFactory
from pyinformer.api.core.v1 import Node, ServiceAccount
from pyinformer.testing import ControlPlane, SimulatedNodes, eventually

KCM = Peer("kcm", (Path(sys.executable).with_name("kcm"),))
GO_BINARY = Peer("kube-controller-manager", ())
_SETTLING_ROUNDS = 150
LOAD_FLAGS = "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"


@dataclass(frozen=True)
class Load:
    deployments: int
    nodes: int
    rest: float
    """How long the settled cluster is watched for writes."""

    @property
    def pods(self) -> int:
        return self.deployments * REPLICAS


@dataclass
class LoadRun:
    """Wall time, CPU and requests are those of the three steps, without the start and the rest."""

    load: Load
    start_cpu: float
    requests: Counter[str]
    wall: float = 0
    cpu: float = 0
    server_cpu: float = 0
    peak_rss: int = 0
    writes_at_rest: int = 0
    longest_lease_gap: float = 0


def _flags(plane: ControlPlane) -> list[str]:
    """Those of kubeadm's manifest, without the port."""
    return [
        f"--kubeconfig={plane.kubeconfig_for(gauges.USER)}",
        "--controllers=*,bootstrapsigner,tokencleaner",
        "--use-service-account-credentials=true",
        "--leader-elect=true",
        "--allocate-node-cidrs=true",
        "--cluster-cidr=100.64.0.0/10",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--root-ca-file={plane.ca_file}",
        f"--cluster-signing-cert-file={plane.ca_file}",
        f"--cluster-signing-key-file={plane.directory / 'ca.key'}",
        f"--service-account-private-key-file={plane.directory / 'service-account.key'}",
    ]


def running(
    peer: Peer, plane: ControlPlane, flags: Sequence[str]
) -> AbstractAsyncContextManager[int]:
    """Gives the process's id. Either manager exits if it loses its Lease, which ends the run."""
    command = [*(peer.command or [plane.binary(peer.name)]), *_flags(plane), *flags]
    return process_of(peer.name, command, plane.directory / "manager.log")


async def until_idle(pid: int) -> None:
    """Waits until the process uses under a tenth of a core, or for two minutes."""
    before = -1.0
    with anyio.move_on_after(120):
        while (used := gauges.cpu_seconds(pid)) - before > 0.3:
            before = used
            await asyncio.sleep(3)


async def _until_started(client: Client, pid: int) -> None:
    async def has_taken_over() -> None:
        await client.get(ServiceAccount, "default", namespace=NAMESPACE)
        assert all(node.spec.pod_cidr for node in await client.list(Node))

    await eventually(has_taken_over, 120)
    await until_idle(pid)


async def _until_settled(audit: gauges.Audit) -> None:
    """Events trail behind the rollouts. Writes that never end are counted in the rest."""
    for _ in range(_SETTLING_ROUNDS):
        if not gauges.other_writes(await asyncio.to_thread(audit.follow)):
            return
        await asyncio.sleep(2)


async def _work(client: Client, pid: int, load: Load, audit: gauges.Audit) -> LoadRun:
    run = LoadRun(load, gauges.cpu_seconds(pid), Counter())
    steps: list[tuple[float, float]] = []

    @asynccontextmanager
    async def measured() -> AsyncIterator[None]:
        server = await gauges.server_cpu_seconds(client)
        began = time.time()
        yield
        steps.append((began, time.time()))
        run.server_cpu += await gauges.server_cpu_seconds(client) - server

    async with SharedInformerFactory(client) as informers:
        rollouts = Rollouts(client, informers, load.deployments)
        async with measured():
            await rollouts.roll_to("web:1")
            await rollouts.roll_to("web:2")
        await _until_settled(audit)
        rest_began, rest_cpu = time.time(), gauges.cpu_seconds(pid)
        await asyncio.sleep(load.rest)
        rest_ended, rest_cpu = time.time(), gauges.cpu_seconds(pid) - rest_cpu
        if (images := Counter(await rollouts.running_images())) != {"web:2": load.pods}:
            raise BenchmarkError(f"the rollouts left these pods: {dict(images)}")
        async with measured():
            await rollouts.delete()
        await _until_settled(audit)
    run.cpu = gauges.cpu_seconds(pid) - run.start_cpu - rest_cpu
    run.wall = sum(ended - began for began, ended in steps)
    run.peak_rss = gauges.peak_rss(pid)
    await asyncio.to_thread(audit.follow)
    requests = audit.requests
    run.requests = gauges.by_kind(
        [r for r in requests if steps[0][0] <= r.at < rest_began or r.at >= rest_ended]
    )
    run.writes_at_rest = sum(rest_began <= r.at < rest_ended for r in gauges.other_writes(requests))
    run.longest_lease_gap = gauges.longest_gap_in_renewals(requests)
    return run


async def run_load(peer: Peer, load: Load) -> LoadRun:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        audit = gauges.Audit(Path(stack.enter_context(TemporaryDirectory())))
        plane = await enter(ControlPlane(api_server_args=audit.server_flags))
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None, timeout=120))
        await enter(SimulatedNodes(client, load.nodes))
        async with running(peer, plane, LOAD_FLAGS) as pid:
            await _until_started(client, pid)
            with anyio.move_on_after(patience := 300 + load.pods / 3):
                return await _work(client, pid, load, audit)
        raise BenchmarkError(f"{peer.name} did not finish in {patience:.0f} s")
