"""What it costs the API server to send pods as JSON, beside protobuf."""

import json
from contextlib import AsyncExitStack

from benchmarks.load import gauges
from benchmarks.measures import Results, in_turns
from benchmarks.rough.case import Scene
from benchmarks.stage import Peer
from benchmarks.workloads import fill, recorded
from pyinformer import Client
from pyinformer.api.core.v1 import Pod
from pyinformer.testing import ControlPlane

NAME = "JSON and protobuf"
_ACCEPT = {
    Peer("JSON", ()): "application/json",
    Peer("protobuf", ()): "application/vnd.kubernetes.protobuf",
}
_LISTS = 20


async def measure(rounds: int, scale: float) -> Results:
    """The pods are the recording's. They are listed from the watch cache, with gzip."""
    count, pod = max(1, round(500 * scale)), json.loads(fill(recorded("pods")[1][0].json, 0, 1))
    members = {"spec": pod["spec"], "status": pod["status"]}
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(ControlPlane(scheduler=False))
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
        await (scene := Scene(plane, client, "pods", scale, stack)).open()
        await scene.each(scene.create(Pod, f"pod-{n}", **members) for n in range(count))

        async def run(encoding: Peer) -> dict[str, float]:
            before, size = await gauges.server_cpu_seconds(client), 0
            for _ in range(_LISTS):
                query, accept = {"resourceVersion": "0"}, _ACCEPT[encoding]
                size = len(
                    await client.transport.request("GET", "/api/v1/pods", query, accept=accept)
                )
            used = await gauges.server_cpu_seconds(client) - before
            return {"server's CPU µs per pod": used / _LISTS / count * 1e6, "bytes": size / count}

        return await in_turns(NAME, [*_ACCEPT], rounds, run)
