"""Deletes pods that no kubelet will remove, and finished pods beyond a threshold."""

import asyncio
import heapq
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import anyio
from anyio.abc import TaskGroup, TaskStatus

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.common.pods import has_finished
from pyinformer import Client
from pyinformer.api import set_condition
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

# More than this many deletes would only wait for the rate limit.
_MAX_IN_FLIGHT = 2000
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def is_out_of_service(node: Node) -> bool:
    return not is_ready(node) and has_out_of_service_taint(node)


def surplus(finished: Collection[Pod], threshold: int) -> list[Pod]:
    """Returns the finished pods beyond the threshold: evicted pods first, then the oldest."""

    def rank(pod: Pod) -> tuple[bool, datetime, str]:
        evicted = (pod.status.phase, pod.status.reason) == ("Failed", "Evicted")
        return not evicted, pod.metadata.creation_timestamp or _LONG_AGO, pod.name

    excess = len(finished) - threshold
    return heapq.nsmallest(excess, finished, key=rank) if threshold > 0 and excess > 0 else []


def failed_status(pod: Pod, node_is_gone: bool, now: datetime) -> dict[str, object]:
    """Returns the status patch that marks the pod as failed, so its controller sees it end."""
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
class Candidates:
    """The pods that one round may have to delete."""

    nodes: Collection[str]
    finished: list[Pod] = field(default_factory=list)
    terminating: dict[str, list[Pod]] = field(default_factory=dict)
    """Terminating pods by node name. Unscheduled pods are under the empty name."""
    orphaned: dict[str, list[Pod]] = field(default_factory=dict)
    """Pods whose node is not in `nodes`, by node name."""

    def add(self, pod: Pod) -> None:
        node = pod.spec.node_name
        if has_finished(pod):
            self.finished.append(pod)
        if node and node not in self.nodes:
            self.orphaned.setdefault(node, []).append(pod)
        elif pod.metadata.deletion_timestamp:
            self.terminating.setdefault(node, []).append(pod)


class Quarantine:
    """Delays acting on a missing node, which may be about to register or re-register."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def expired(self, missing: Iterable[str], now: float) -> list[str]:
        """Returns the nodes that have been in `missing` at every call for the whole quarantine."""
        self._since = {name: self._since.get(name, now) for name in missing}
        return [name for name, since in self._since.items() if now - since >= self._seconds]


class _Deletes:
    """Runs pod deletions concurrently on one client, and never deletes a pod twice."""

    def __init__(self, ctx: TaskContext, client: Client) -> None:
        self._ctx = ctx
        self.client = client
        self._pods: set[str] = set()
        self._nodes: set[str] = set()
        # The keys of deleted pods that the cache still holds, by UID.
        self._deleted: dict[str, str] = {}

    def _is_cached(self, uid: str, key: str) -> bool:
        return (cached := self._ctx.caches[Pod].get(key)) is not None and cached.uid == uid

    def forget_gone(self) -> None:
        self._deleted = {uid: k for uid, k in self._deleted.items() if self._is_cached(uid, k)}

    def _is_due(self, pod: Pod) -> bool:
        if pod.uid in self._pods or pod.uid in self._deleted:
            return False
        return self._is_cached(pod.uid, pod.key) and not (
            _is_fully_deleted(pod) and has_finished(pod)
        )

    async def begin(self, group: TaskGroup, pods: list[Pod], node_is_gone: bool = False) -> None:
        async for pod in Pacer().each(pods):
            if len(self._pods) < _MAX_IN_FLIGHT and self._is_due(pod):
                self._pods.add(pod.uid)
                group.start_soon(self._delete, pod, node_is_gone)
                # Yielding lets each task build its request in a separate turn of the loop.
                await asyncio.sleep(0)

    def begin_if_gone(self, group: TaskGroup, node: str, pods: list[Pod]) -> None:
        async def confirm() -> None:
            is_gone = await _confirm_gone(node, self._ctx)
            self._nodes.remove(node)
            if is_gone:
                await self.begin(group, pods, node_is_gone=True)

        if node not in self._nodes and len(self._nodes) < _MAX_IN_FLIGHT:
            self._nodes.add(node)
            group.start_soon(confirm)

    async def _delete(self, pod: Pod, node_is_gone: bool) -> None:
        with _log_errors(self._ctx, f"delete the pod {pod.key}"):
            await _force_delete(pod, node_is_gone, self._ctx, self.client)
            self._deleted[pod.uid] = pod.key
        self._pods.remove(pod.uid)


class PodGarbageCollector(BackgroundTask):
    """Scans all pods every `period` seconds, and does no work for individual watch events."""

    def __init__(self, threshold: int, *, period: float = 20, quarantine: float = 40) -> None:
        super().__init__(name="pod-garbage-collector", reads=[Pod, Node])
        self._threshold = threshold
        self._period = period
        self._quarantine = Quarantine(quarantine)

    async def run(self, ctx: TaskContext) -> None:
        # Pods on an out-of-service node hold volumes that other pods wait for, so their deletions
        # get a separate rate limit.
        urgent, routine = _Deletes(ctx, ctx.client.derive()), _Deletes(ctx, ctx.client)
        async with anyio.create_task_group() as rounds:
            while True:
                await rounds.start(self._round, ctx, urgent, routine)
                await asyncio.sleep(self._period)
                urgent.forget_gone()
                routine.forget_gone()

    async def _round(
        self, ctx: TaskContext, urgent: _Deletes, routine: _Deletes, *, task_status: TaskStatus
    ) -> None:
        """Runs one scan. The next waits until this one's deletions have started, not finished."""
        async with ctx.attempt(), anyio.create_task_group() as group:
            candidates = Candidates(set(ctx.caches[Node].keys()))
            async for pod in Pacer().each(ctx.caches[Pod].list()):
                candidates.add(pod)
            expired = self._quarantine.expired(
                candidates.orphaned, asyncio.get_running_loop().time()
            )
            for name, pods in candidates.terminating.items():
                if not name:
                    await routine.begin(group, pods)
                elif await _confirm_out_of_service(name, ctx, urgent.client):
                    await urgent.begin(group, pods)
            # Pods may name a thousand nodes that do not exist, so no round waits for these reads.
            for name in expired:
                routine.begin_if_gone(group, name, candidates.orphaned[name])
            size = len(candidates.finished) if len(candidates.finished) > self._threshold > 0 else 0
            await routine.begin(
                group, await decide(size, surplus, candidates.finished, self._threshold)
            )
            task_status.started()


@contextmanager
def _log_errors(ctx: TaskContext, action: str) -> Iterator[None]:
    try:
        yield
    except (NotFound, Conflict) as error:
        ctx.log.debug("cannot %s: %s", action, error)
    except (KubernetesError, ValueError) as error:
        # The ValueError comes from a node name that is invalid in a URL, which a Binding can set.
        ctx.log.warning("cannot %s: %s", action, error)


async def _confirm_out_of_service(name: str, ctx: TaskContext, client: Client) -> bool:
    cached = ctx.caches[Node].get(name)
    if cached is not None and is_out_of_service(cached):
        with _log_errors(ctx, f"read the node {name}"):
            return is_out_of_service(await client.get(Node, name))
    return False


async def _confirm_gone(name: str, ctx: TaskContext) -> bool:
    with _log_errors(ctx, f"read the node {name}"):
        try:
            await ctx.client.get(Node, name)
        except NotFound:
            return True
    return False


def _is_fully_deleted(pod: Pod) -> bool:
    """Whether the pod has been force-deleted already, and only finalizers keep it."""
    return pod.metadata.deletion_grace_period_seconds == 0 and bool(pod.metadata.finalizers)


async def _force_delete(pod: Pod, node_is_gone: bool, ctx: TaskContext, client: Client) -> None:
    if not has_finished(pod):
        # The resourceVersion keeps a pod that has just succeeded from being marked as failed.
        patch = {
            "metadata": {"resourceVersion": pod.resource_version},
            "status": failed_status(pod, node_is_gone, ctx.now()),
        }
        pod = await client.patch(
            Pod, pod.name, patch, namespace=pod.namespace, subresource="status"
        )
    if _is_fully_deleted(pod):
        return
    await client.delete(Pod, pod.name, namespace=pod.namespace, uid=pod.uid, grace_period_seconds=0)
    ctx.log.info("deleted the pod %s", pod.key)
