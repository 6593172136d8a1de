"""Deletes pods that no kubelet will, and finished ones when there are too many."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kcm_controllers.nodes.readiness import has_out_of_service_taint, is_ready
from kcm_controllers.workloads.pods import has_finished
from pyinformer.api import set_condition
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, TaskContext

_PODS_PER_TURN = 500
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def is_out_of_service(node: Node) -> bool:
    return not is_ready(node) and has_out_of_service_taint(node)


def surplus(finished: Collection[Pod], threshold: int) -> list[Pod]:
    """Those beyond the threshold: evicted pods first, then the oldest."""

    def rank(pod: Pod) -> tuple[bool, datetime, str]:
        evicted = (pod.status.phase, pod.status.reason) == ("Failed", "Evicted")
        return not evicted, pod.metadata.creation_timestamp or _LONG_AGO, pod.name

    excess = len(finished) - threshold
    return heapq.nsmallest(excess, finished, key=rank) if threshold > 0 and excess > 0 else []


def failed_status(pod: Pod, node_is_gone: bool, now: datetime) -> dict[str, object]:
    """The change of status that tells the pod's controller that it has ended."""
    generation = pod.metadata.generation or None
    status: dict[str, object] = {"phase": "Failed", "observedGeneration": generation}
    if node_is_gone:
        disruption = PodCondition(
            type="DisruptionTarget",
            status="True",
            reason="DeletionByPodGC",
            message="PodGC: node no longer exists",
            observed_generation=generation or 0,
        )
        status["conditions"] = set_condition(pod.status.conditions, disruption, now)
    return status


@dataclass
class Survey:
    """The pods that may have to go."""

    nodes: Collection[str]
    finished: list[Pod] = field(default_factory=list)
    terminating: dict[str, list[Pod]] = field(default_factory=dict)
    """By node; "" for those that never got one."""
    stranded: dict[str, list[Pod]] = field(default_factory=dict)
    """By their node, which is not among `nodes`."""

    def add(self, pod: Pod) -> None:
        node = pod.spec.node_name
        if has_finished(pod):
            self.finished.append(pod)
        if node and node not in self.nodes:
            self.stranded.setdefault(node, []).append(pod)
        elif pod.metadata.deletion_timestamp:
            self.terminating.setdefault(node, []).append(pod)


class Quarantine:
    """A missing node may be about to register, or to register again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def expired(self, missing: Iterable[str], now: float) -> list[str]:
        """Those of `missing` that have been so at every call for long enough."""
        self._since = {name: self._since.get(name, now) for name in missing}
        return [name for name, since in self._since.items() if now - since >= self._seconds]


class PodGarbageCollector(BackgroundTask):
    """Looks through the pods every `period` seconds, and so costs nothing for each event."""

    def __init__(self, threshold: int, *, period: float = 20, quarantine: float = 40) -> None:
        super().__init__(name="pod-garbage-collector", reads=[Pod, Node])
        self._threshold = threshold
        self._period = period
        self._quarantine = Quarantine(quarantine)

    async def run(self, ctx: TaskContext) -> None:
        while True:
            async with ctx.attempt():
                async for pod, node_is_gone in self._condemned(ctx):
                    with _until_next_time(ctx, f"delete the pod {pod.key}"):
                        await _force_out(pod, node_is_gone, ctx)
            await asyncio.sleep(self._period)

    async def _condemned(self, ctx: TaskContext) -> AsyncIterator[tuple[Pod, bool]]:
        """The urgent ones first, each with whether its node is gone."""
        survey = Survey(set(ctx.caches[Node].keys()))
        for number, pod in enumerate(ctx.caches[Pod].list(), 1):
            survey.add(pod)
            if number % _PODS_PER_TURN == 0:
                await asyncio.sleep(0)
        expired = self._quarantine.expired(survey.stranded, asyncio.get_running_loop().time())
        for name, pods in survey.terminating.items():
            if not name or await _confirm_out_of_service(name, ctx):
                for pod in pods:
                    yield pod, False
        for name in expired:
            if await _confirm_gone(name, ctx):
                for pod in survey.stranded[name]:
                    yield pod, True
        for pod in surplus(survey.finished, self._threshold):
            yield pod, False


@contextmanager
def _until_next_time(ctx: TaskContext, action: str) -> Iterator[None]:
    try:
        yield
    except (NotFound, Conflict) as error:
        ctx.log.debug("cannot %s: %s", action, error)
    except (KubernetesError, ValueError) as error:
        # A Binding may give a pod a node whose name fits in no URL.
        ctx.log.warning("cannot %s: %s", action, error)


async def _confirm_out_of_service(name: str, ctx: TaskContext) -> bool:
    cached = ctx.caches[Node].get(name)
    if cached is not None and is_out_of_service(cached):
        with _until_next_time(ctx, f"read the node {name}"):
            return is_out_of_service(await ctx.client.get(Node, name))
    return False


async def _confirm_gone(name: str, ctx: TaskContext) -> bool:
    with _until_next_time(ctx, f"read the node {name}"):
        try:
            await ctx.client.get(Node, name)
        except NotFound:
            return True
    return False


async def _force_out(pod: Pod, node_is_gone: bool, ctx: TaskContext) -> None:
    if not has_finished(pod):
        # With the version, a pod that has succeeded meanwhile is not turned into a failure.
        patch = {
            "metadata": {"resourceVersion": pod.resource_version},
            "status": failed_status(pod, node_is_gone, ctx.now()),
        }
        pod = await ctx.client.patch(
            Pod, pod.name, patch, namespace=pod.namespace, subresource="status"
        )
    if pod.metadata.deletion_grace_period_seconds == 0 and pod.metadata.finalizers:
        return  # It has been deleted as far as it can be.
    await ctx.client.delete(
        Pod, pod.name, namespace=pod.namespace, uid=pod.uid, grace_period_seconds=0
    )
    ctx.log.info("deleted the pod %s", pod.key)
