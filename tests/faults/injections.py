"""The faults that hit all of kcm at once; tests/perturbation has those at one write or watch.

Each returns the evidence that it bit, or raises `Missed`.
"""

import asyncio
import math
import signal
from contextlib import ExitStack, contextmanager

from etcd import compact
from owning import asks, broken_api
from policy_objects import quota
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.testing import FaultProxy, PodBehaviour, hang, refuse
from pyinformer.testing.faults.slow_webhook import slow_webhook
from tests.faults.copies import is_work
from tests.faults.invariants import is_going, phase
from tests.faults.stories import IMAGES
from tests.faults.user import NAMESPACE
from workloads import with_metadata

UNCACHED = {"configmaps": "", "jobs": ".batch", "persistentvolumes": ""}
"""The server watches these in etcd itself, so that a compaction reaches its clients."""


class Missed(Exception):
    """On a busy machine, the leader may lose its Lease before the fault reaches it."""


async def _bites(check, seconds=30):
    deadline = asyncio.get_running_loop().time() + seconds
    while not (result := check()):
        if asyncio.get_running_loop().time() > deadline:
            raise Missed
        await asyncio.sleep(0.02)
    return result


@contextmanager
def _intercepting(copies, matches, fault):
    """Gives the list of the requests that have met the fault."""
    met = []

    def noting(proxy, request):
        met.append(request)
        return fault(proxy, request)

    with ExitStack() as stack:
        for copy in copies:
            stack.callback(copy.proxy.intercept(matches, noting, times=None))
        yield met


def _is_change(request):
    return is_work(request) and not request.path.endswith("/events")


async def storm(trial, leader):
    """Most requests fail. The Lease's are among them, and so are watches, some of which are new."""
    refusals = refuse(429, "TooManyRequests", retry_after=1), refuse(500, "InternalError")

    def refusal(proxy, request):
        return trial.random.choice(refusals)(proxy, request)

    with _intercepting(trial.copies, lambda _: trial.random.random() < 0.7, refusal) as met:
        for copy in trial.copies:
            copy.proxy.cut_watches()
        await trial.linger()
        await _bites(lambda: any(map(_is_change, met)) and any(r.is_watch for r in met))
    return f"{len(met)} requests refused"


async def cut_connections(trial, leader):
    before = leader.watches.get("pods")
    for _ in range(3):
        for copy in trial.copies:
            copy.proxy.cut_connections()
        await asyncio.sleep(trial.random.uniform(0.1, 0.6))
    await _bites(lambda: leader.watches.get("pods") is not before)
    return "the watch of pods was opened anew"


@contextmanager
def _lagging(copies):
    with ExitStack() as stack:
        for copy in copies:
            copy.proxy.pause_watches()
            stack.callback(copy.proxy.resume_watches)
        yield


async def silent_connections(trial, leader):
    """A long run leaves the requests to kcm's timeout; a short one breaks them in the end."""
    with _intercepting(trial.copies, lambda _: True, hang) as met:
        await _bites(lambda: any(map(_is_change, met)))
        with _lagging(trial.copies):
            await trial.linger()
    if not (trial.is_long and trial.random.random() < 0.2):
        for request in met:
            request.cut()
    return f"{len(met)} requests never answered"


async def compaction(trial, leader):
    compacted, expired = asyncio.Event(), []

    def is_resumed(request):
        plural = request.path.rpartition("/")[2]
        return request.is_watch and plural in UNCACHED and request.query.get("resourceVersion")

    def note(line):
        if line.startswith(b'{"type":"ERROR"') and b'"code":410' in line:
            expired.append(line)
        return line

    async def hold(proxy, request):
        await compacted.wait()
        return await proxy.forward(request, note)

    try:
        with _intercepting([leader], is_resumed, hold) as met:
            for plural in UNCACHED.keys() & leader.watches.keys():
                leader.watches[plural].cut()
            await _bites(lambda: met)
            await trial.linger()
            oldest = min(int(request.query["resourceVersion"]) for request in met)
            await _bites(lambda: trial.observer.revision > oldest + 2)
            await compact(trial.plane, trial.observer.revision)
    finally:
        compacted.set()
    await _bites(lambda: expired)
    return f"{len(expired)} watches ended by a 410"


async def server_restart(trial, leader):
    before = leader.watches.get("pods")
    await trial.plane.restart_api_server()
    await _bites(lambda: leader.watches.get("pods") not in (None, before), 120)
    return "the watch of pods was opened anew"


async def _under_a_webhook(trial, delay, **options):
    operations, resources = ["CREATE", "UPDATE", "DELETE"], ["pods", "replicasets/status"]
    async with slow_webhook(
        trial.client, operations, resources, delay, namespace=NAMESPACE, **options
    ) as webhook:
        await _bites(lambda: webhook.calls >= 3)
        await trial.linger()
    return f"{webhook.calls} requests held up, {webhook.most_waiting} at once"


async def slow_webhooks(trial, leader):
    return await _under_a_webhook(trial, trial.random.uniform(1, 8) if trial.is_long else 0.5)


async def hanging_webhooks(trial, leader):
    timeout = trial.random.choice([2, 10, 30]) if trial.is_long else 1
    policy = trial.random.choice(["Ignore", "Fail"])
    held = await _under_a_webhook(trial, math.inf, timeout=timeout, failure_policy=policy)
    return f"{held}; {policy} after {timeout} s"


async def broken_aggregated_api(trial, leader):
    async with broken_api(trial.client) as api_version:
        with _intercepting(trial.copies, asks("GET", "/apis"), FaultProxy.forward) as met:
            await _bites(lambda: met)
            await trial.linger()
    return f"{len(met)} discoveries without {api_version}"


async def exhausted_quota(trial, leader):
    refused = []

    async def note(proxy, request):
        response = await proxy.forward(request)
        refused.extend([request] * (response.status == 403))
        return response

    await trial.client.create(with_metadata(quota("full", {"pods": "0"}), namespace=NAMESPACE))
    try:
        with _intercepting(trial.copies, asks("POST", "/pods"), note):
            await _bites(lambda: refused)
            await trial.linger()
    finally:
        await trial.client.delete(ResourceQuota, "full", namespace=NAMESPACE)
    return f"{len(refused)} pods refused"


async def lingering_pods(trial, leader):
    def lingering():
        pods = trial.observer.by_kind["Pod"].values()
        return sum(is_going(pod) and phase(pod) == "Running" for pod in pods)

    def behave(behaviour):
        for image in IMAGES:
            trial.nodes.behave(behaviour, image=image)

    behave(PodBehaviour(stop_after=None))
    try:
        await _bites(lingering)
        for _ in range(4 if trial.is_long else 1):
            await trial.linger()
        return f"{lingering()} pods stayed terminating"
    finally:
        behave(PodBehaviour())


async def kill(trial, leader):
    """Between a write and its reply, a random number of writes from now."""
    left, process = trial.random.randint(1, 20), leader.process

    async def count_down(proxy, request):
        nonlocal left
        response = await proxy.forward(request)
        left -= 1
        if left == 0 and leader.leads:
            leader.signal(signal.SIGKILL)
        return response

    with _intercepting([leader], _is_change, count_down) as met:
        await _bites(lambda: process.exit_code is not None)
    if process.exit_code != 128 + signal.SIGKILL:
        raise Missed
    return f"{leader.name} died near {met[-1].method} {met[-1].path}"


async def freeze(trial, leader):
    """The leader has been told to repeat some writes, and is stopped before it can."""
    process, identity = leader.process, leader.identity
    with _intercepting([leader], is_work, refuse(429, retry_after=1)) as met:
        await _bites(lambda: any(map(_is_change, met)))
        # No process can help being stopped between its look at the clock and the system call.
        await _bites(lambda: leader.process is process and leader.status("State") == "S")
        if not leader.leads:
            raise Missed
        leader.signal(signal.SIGSTOP)
        try:
            await _bites(lambda: trial.observer.holder not in (identity, ""), 120)
        finally:
            leader.signal(signal.SIGCONT)
    await _bites(lambda: process.exit_code is not None, 120)
    return f"{leader.name} woke deposed with {len(met)} writes refused, and exited"


SURVIVABLE = (
    storm,
    cut_connections,
    silent_connections,
    compaction,
    server_restart,
    slow_webhooks,
    hanging_webhooks,
    broken_aggregated_api,
    exhausted_quota,
    lingering_pods,
)
ALL = (*SURVIVABLE, kill, freeze)
