"""Filling a control plane through etcd, and one manager's run on it."""

import asyncio
import math
import random
import ssl
import sys
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

import aiohttp
import anyio

from benchmarks.limit.tenant import AGENTS, DEPLOYMENTS, NO_CIDRS, PREFIX, REPLICAS
from benchmarks.load import gauges
from benchmarks.load.measures import GAP, RSS
from benchmarks.load.stage import LOAD_FLAGS, running, until_idle
from benchmarks.rough.case import Scene, pod_template, unique_name
from benchmarks.rough.measures import STALL
from benchmarks.rough.stage import RoughRun, free_port, probe
from benchmarks.shapes import NO_HEARTBEATS, at_rate, readiness
from benchmarks.stage import Peer
from pyinformer import Client
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Pod
from pyinformer.testing import ControlPlane, eventually

FIRST, START_CPU = "seconds to the first correct action", "CPU seconds to start"
SERVER_CPU, FAIL_OVER = "API server's CPU seconds for the start", "seconds to fail over"
STEADY_CPU, PER_CHANGE = "CPU ms per change", "writes per change"
UNCALLED = "writes that the state does not call for"

_PUTS_PER_TRANSACTION = 100
_PATIENCE = 900
_CHANGES_PER_SECOND, _PODS_TO_FLIP = 20, 200
# A change of a pod's readiness shows in these, and in nothing else.
_CALLED_FOR = "replicasets/status", "deployments/status", "endpoints", "endpointslices"


async def store(plane: ControlPlane, records: Iterable[tuple[str, str]]) -> None:
    """Through the API, a pod takes three requests. The server reads JSON from etcd too."""
    arguments = (str(each).partition("=") for each in plane._api_server_command)
    etcd = {flag.removeprefix("--etcd-"): value for flag, _, value in arguments}
    tls = ssl.create_default_context(cafile=etcd["cafile"])
    tls.load_cert_chain(etcd["certfile"], etcd["keyfile"])
    encoded = ([b64encode(text.encode()).decode() for text in record] for record in records)
    async with aiohttp.ClientSession(etcd["servers"], raise_for_status=True) as session:
        while batch := [*islice(encoded, _PUTS_PER_TRANSACTION)]:
            puts = [{"request_put": {"key": key, "value": value}} for key, value in batch]
            async with session.post("/v3/kv/txn", json={"success": puts}, ssl=tls) as response:
                await response.read()


async def until_cached(client: Client) -> None:
    """Waits until the API server has filled its watch caches, and so uses little CPU."""
    before = -math.inf
    while (used := await gauges.server_cpu_seconds(client)) - before > 1.5:
        before = used
        await asyncio.sleep(3)


async def _pods_to_flip(client: Client, copies: int) -> list[Pod]:
    """One pod from each of many Deployments."""
    places = [(f"{PREFIX}{c:05}", f"web-{n}") for c in range(copies) for n in range(DEPLOYMENTS)]
    pods = []
    for namespace, app in random.Random(1).sample(places, min(_PODS_TO_FLIP, len(places))):
        pages = client.pages(Pod, namespace=namespace, selector={"app": app})
        pods += [pod async for page in pages for pod in page][:1]
    return pods


async def _flip(client: Client, pods: list[Pod], is_ready: bool) -> None:
    """Returns once each pod's Deployment shows the change."""
    async for number in at_rate(len(pods), _CHANGES_PER_SECOND):
        pod, patch = pods[number], {"status": readiness(is_ready)}
        await client.patch(
            Pod, pod.name, patch, namespace=pod.namespace, type="strategic", subresource="status"
        )
    left = [*pods]

    async def all_show_it() -> bool:
        while left:
            name, namespace = left[-1].metadata.labels["app"], left[-1].namespace
            status = (await client.get(Deployment, name, namespace=namespace)).status
            if status.ready_replicas != REPLICAS - (not is_ready):
                return False
            left.pop()
        return True

    await eventually(all_show_it, _PATIENCE)


async def _tenants_writes(audit: gauges.Audit) -> list[gauges.Request]:
    writes = gauges.other_writes(await asyncio.to_thread(audit.follow))
    return [each for each in writes if each.where.startswith((PREFIX, AGENTS))]


def _flags(scene: Scene, port: int) -> list[str]:
    flags = [*LOAD_FLAGS, *NO_HEARTBEATS, NO_CIDRS, f"--secure-port={port}"]
    return [
        *flags,
        "--bind-address=127.0.0.1",
        f"--root-ca-file={scene.plane.directory / 'tenants.crt'}",
    ]


async def _new_deployment(scene: Scene) -> Callable[[], Awaitable[bool]]:
    """Returns the check that it has got its pod."""
    name = unique_name()
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name)}
    await scene.create(Deployment, name, spec=spec)

    async def has_acted() -> bool:
        await asyncio.sleep(0.05)
        found = await scene.client.get(Deployment, name, namespace=scene.namespace)
        return found.status.replicas == 1

    return has_acted


async def _set_holder(client: Client, holder: str) -> None:
    """The manager before this one was killed, and has left its name in the Lease."""
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600 if holder else 1}
    lease = Lease.from_dict(
        {"metadata": {"name": "kube-controller-manager", "namespace": "kube-system"}, "spec": spec}
    )
    await client.apply(lease, field_manager="benchmark", force=True)


async def _fail_over(scene: Scene, peer: Peer) -> float:
    """The standby has all the time that it wants before the Lease is released."""
    await _set_holder(scene.client, "another")
    async with running(peer, scene.plane, _flags(scene, free_port())) as pid:
        await asyncio.sleep(3)
        await until_idle(pid)
        has_acted = await _new_deployment(scene)
        await _set_holder(scene.client, "")
        began = time.monotonic()
        await eventually(has_acted, _PATIENCE)
        return time.monotonic() - began


async def run(scene: Scene, audit: gauges.Audit, copies: int, peer: Peer) -> dict[str, float]:
    client, probed, port = scene.client, RoughRun(), free_port()
    await _set_holder(client, "")
    changes = 2 * len(pods := await _pods_to_flip(client, copies))
    has_acted, flags = await _new_deployment(scene), _flags(scene, port)
    server_cpu = await gauges.server_cpu_seconds(client)
    await asyncio.to_thread(audit.follow)
    audit.requests.clear()
    began = time.monotonic()
    async with running(peer, scene.plane, flags) as pid, anyio.create_task_group() as probing:
        probing.start_soon(probe, peer, port, probed)
        await eventually(has_acted, _PATIENCE)
        figures = {FIRST: time.monotonic() - began}
        figures[SERVER_CPU] = await gauges.server_cpu_seconds(client) - server_cpu
        await until_idle(pid)
        figures[START_CPU], uncalled = gauges.cpu_seconds(pid), await _tenants_writes(audit)
        await _flip(client, pods, False)
        await _flip(client, pods, True)
        figures[STEADY_CPU] = (gauges.cpu_seconds(pid) - figures[START_CPU]) * 1e3 / changes
        await until_idle(pid)
        figures[RSS] = gauges.peak_rss(pid) / 2**20
        probing.cancel_scope.cancel()
    writes = await _tenants_writes(audit)
    uncalled += [each for each in writes if each.resource not in _CALLED_FOR]
    if uncalled:
        print(f"{peer.name} also wrote: {dict(gauges.by_kind(uncalled))}", file=sys.stderr)
    return figures | {
        STALL: probed.longest_stall * 1e3,
        GAP: gauges.longest_gap_in_renewals(audit.requests),
        PER_CHANGE: len(writes) / changes,
        UNCALLED: len(uncalled),
        FAIL_OVER: await _fail_over(scene, peer),
    }
