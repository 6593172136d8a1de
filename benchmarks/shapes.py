"""Shapes of work on which one controller sets a manager's CPU. Each run has a new control plane."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from benchmarks.load import gauges
from benchmarks.load.measures import CPU
from benchmarks.load.stage import GO_BINARY, KCM, LOAD_FLAGS, running, until_idle
from benchmarks.measures import Results, Target, in_turns, ratio
from benchmarks.rough.case import PATIENCE, Scene, pod_template
from benchmarks.stage import Peer
from pyinformer import Client, SharedInformerFactory
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import Endpoints, Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.testing import ControlPlane, eventually

ALL = "shapes"
NO_HEARTBEATS = "--node-monitor-grace-period=24h", "--node-startup-grace-period=24h"
_CHANGES = 100


def readiness(is_ready: bool) -> dict[str, Any]:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {"conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}]}


async def at_rate(count: int, per_second: float) -> AsyncIterator[int]:
    clock = asyncio.get_running_loop().time
    began = clock()
    for number in range(count):
        await asyncio.sleep(began + number / per_second - clock())
        yield number


async def _set_status(scene: Scene, name: str, status: dict[str, Any]) -> None:
    patch = {"status": status}
    await scene.client.patch(Pod, name, patch, namespace=scene.namespace, subresource="status")


async def _large_service(scene: Scene) -> None:
    async def backend(number: int) -> None:
        ips = [{"ip": str(IPv4Address("10.0.0.1") + number)}]
        status = {"phase": "Running", "podIPs": ips, **readiness(True)}
        template = pod_template("web", nodeName=f"node-{number % 30}")
        await scene.create(Pod, f"web-{number}", **template, status=status)

    await scene.each(scene.create(Node, f"node-{number}") for number in range(30))
    await scene.each(backend(number) for number in range(scene.sized(3000)))
    await scene.create(Service, "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})


async def _flip_readiness(scene: Scene, pid: int) -> float:
    names = {f"web-{number}" for number in range(scene.sized(3000))}

    async def lists_as_ready(wanted: set[str]) -> bool:
        slices = await scene.client.list(EndpointSlice, namespace=scene.namespace)
        ready = (e.target_ref for each in slices for e in each.endpoints if e.conditions.ready)
        endpoints = await scene.client.get(Endpoints, "web", namespace=scene.namespace)
        listed = {a.target_ref.name for s in endpoints.subsets for a in s.addresses if a.target_ref}
        is_listed = listed <= wanted and len(listed) == min(len(wanted), 1000)
        return is_listed and {each.name for each in ready if each} == wanted

    await scene.until(partial(lists_as_ready, names))
    await until_idle(pid)
    flipped = random.Random(1).sample(sorted(names), scene.sized(_CHANGES))
    before = gauges.cpu_seconds(pid)
    async for number in at_rate(len(flipped), 5):
        await _set_status(scene, flipped[number], readiness(False))
    await scene.until(partial(lists_as_ready, names - {*flipped}))
    return gauges.cpu_seconds(pid) - before


async def _half_done_job(scene: Scene) -> None:
    completions, template = scene.sized(100_000), pod_template("job", restartPolicy="Never")
    spec = {"completionMode": "Indexed", "completions": completions, "parallelism": 20}
    done = sorted(random.Random(1).sample(range(completions), scene.sized(45_000)))
    status = {"completedIndexes": ",".join(map(str, done)), "succeeded": len(done)}
    await scene.create(Job, "job", spec={**spec, "template": template}, status=status)


async def _finish_pods(scene: Scene, pid: int) -> float:
    finished: set[str] = set()
    async with SharedInformerFactory(scene.client) as informers:
        pods = informers.informer(Pod).store

        def unfinished() -> list[str]:
            return [pod.name for pod in pods.list() if pod.name not in finished]

        async def has_counted_all() -> bool:
            status = (await scene.client.get(Job, "job", namespace=scene.namespace)).status
            return (status.succeeded, status.active) == (scene.sized(45_000) + len(finished), 20)

        await eventually(unfinished, PATIENCE)
        await until_idle(pid)
        before = gauges.cpu_seconds(pid)
        async for _ in at_rate(scene.sized(_CHANGES), 5):
            finished.add(name := (await eventually(unfinished, PATIENCE))[0])
            await _set_status(scene, name, {"phase": "Succeeded"})
        await scene.until(has_counted_all)
    return gauges.cpu_seconds(pid) - before


async def _overdue_cron_jobs(scene: Scene) -> None:
    """Each has missed 240 hourly runs, and has its next in half an hour."""
    now, template = datetime.now(UTC), pod_template("job", restartPolicy="Never")
    spec = {
        "schedule": f"{(now.minute + 30) % 60} * * * *",
        "timeZone": "Etc/UTC",
        "jobTemplate": {"spec": {"template": template}},
    }
    status = {"lastScheduleTime": now - timedelta(days=10)}
    names = (f"cron-{number}" for number in range(scene.sized(500)))
    await scene.each(scene.create(CronJob, name, spec=spec, status=status) for name in names)


async def _start_each_once(scene: Scene, pid: int) -> float:
    async with SharedInformerFactory(scene.client) as informers:
        cron_jobs, jobs = informers.informer(CronJob).store, informers.informer(Job).store

        def have_started() -> bool:
            active = [len(each.status.active) for each in cron_jobs.list()]
            active += [each.status.active for each in jobs.list()]
            return active == [1] * 2 * scene.sized(500)

        await eventually(have_started, PATIENCE)
    await until_idle(pid)
    return gauges.cpu_seconds(pid)


class Shape(NamedTuple):
    prepare: Callable[[Scene], Awaitable[None]]
    work: Callable[[Scene, int], Awaitable[float]]
    """It is given the manager's process id, checks the result, and returns the CPU seconds."""
    most: float
    """The most CPU that kcm may use, to Go's."""


SHAPES = {
    "busy Service": Shape(_large_service, _flip_readiness, 1),
    "Indexed Job": Shape(_half_done_job, _finish_pods, 1),
    "overdue CronJobs": Shape(_overdue_cron_jobs, _start_each_once, 1.2),
}
NAMES = [ALL, *SHAPES]


async def run(shape: Shape, scale: float, peer: Peer) -> dict[str, float]:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(ControlPlane(scheduler=False))
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
        scene = Scene(plane, client, "shape", scale, stack)
        await scene.open()
        await shape.prepare(scene)
        async with running(peer, plane, [*LOAD_FLAGS, *NO_HEARTBEATS]) as pid:
            return {CPU: await shape.work(scene, pid)}


async def measure(chosen: Collection[str], rounds: int, scale: float) -> Results:
    results: Results = {}
    for name, shape in SHAPES.items():
        if name in chosen or ALL in chosen:
            results |= await in_turns(name, (KCM, GO_BINARY), rounds, partial(run, shape, scale))
    return results


TARGETS = [
    Target(f"{name}: CPU to Go's", ratio(CPU, (name, KCM), (name, GO_BINARY)), most=shape.most)
    for name, shape in SHAPES.items()
]
