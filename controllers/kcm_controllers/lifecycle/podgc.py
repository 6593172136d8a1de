"""Deletes pods that no kubelet will remove, and finished pods beyond a threshold."""

import asyncio
import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus
from cachetools import TTLCache

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import get_named, list_live, write_if
from kcm_controllers.common.metrics import counter
from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.common.pods import (
    condition_patch,
    has_finished,
    is_terminating,
    observed_generation,
)
from kcm_controllers.common.writes import delete, preconditions
from pyinformer import Client
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import KubernetesError, RequestTimeout, TransportError
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

# More than this many deletes would only wait for the rate limit.
_MAX_IN_FLIGHT = 2000
# A deleted pod is left alone for this long, so that the watch can report its deletion.
_WATCH_SECONDS = 60
_LONG_AGO = datetime.min.replace(tzinfo=UTC)

_ORPHANED = "orphaned"
_BY = "namespace", "reason"
_ATTEMPTS = counter("pod_gc_collector_force_delete_pods_total", "Forced deletions tried.", *_BY)
_ERRORS = counter("pod_gc_collector_force_delete_pod_errors_total", "Those that failed.", *_BY)


def is_out_of_service(node: Node | None) -> bool:
    return node is not None and not is_ready(node) and has_out_of_service_taint(node)


def surplus(finished: Collection[Pod], threshold: int) -> list[Pod]:
    """Returns the finished pods beyond the threshold: evicted pods first, then the oldest."""

    def rank(pod: Pod) -> tuple[bool, datetime, str]:
        evicted = (pod.status.phase, pod.status.reason) == ("Failed", "Evicted")
        return not evicted, pod.metadata.creation_timestamp or _LONG_AGO, pod.name

    excess = len(finished) - threshold
    return heapq.nsmallest(excess, finished, key=rank) if threshold > 0 and excess > 0 else []


def failed_status(
    pod: Pod, node_is_gone: bool, now: datetime, tracks_generations: bool = True
) -> dict[str, object]:
    """Returns the status patch that marks the pod as failed, so its controller sees it end."""
    generation = observed_generation(pod, tracks_generations)
    status: dict[str, object] = {"phase": "Failed", "observedGeneration": generation}
    if node_is_gone:
        disruption = PodCondition(
            type="DisruptionTarget",
            status="True",
            reason="DeletionByPodGC",
            message="PodGC: node no longer exists",
            observed_generation=generation or 0,
        )
        status["conditions"] = [condition_patch(pod, disruption, now)]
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
    """Runs pod deletions, and the reads of nodes before them, concurrently on one client."""

    def __init__(self, ctx: TaskContext, client: Client, tracks_generations: bool) -> None:
        self._ctx = ctx
        self._tracks_generations = tracks_generations
        self._client = client
        self._pods: dict[str, anyio.CancelScope] = {}
        self._nodes: set[str] = set()
        self._deleted: TTLCache[str, None] = TTLCache(math.inf, _WATCH_SECONDS)

    def _is_due(self, pod: Pod) -> bool:
        if pod.uid in self._pods or pod.uid in self._deleted:
            return False
        cached = self._ctx.caches[Pod].get(pod.key)
        is_done = _is_fully_deleted(pod) and has_finished(pod)
        return cached is not None and cached.uid == pod.uid and not is_done

    async def begin(self, group: TaskGroup, pods: list[Pod], reason: str) -> None:
        async for pod in Pacer().each(pods):
            if len(self._pods) < _MAX_IN_FLIGHT and self._is_due(pod):
                self._pods[pod.uid] = anyio.CancelScope()
                group.start_soon(self._delete, pod, reason)
                # Yielding lets each task build its request in a separate turn of the loop.
                await asyncio.sleep(0)

    def begin_if(
        self, group: TaskGroup, name: str, holds: Callable[[Node | None], bool], pods: list[Pod]
    ) -> None:
        """Deletes the node's pods if `holds` is true of a live read of it, where None is a 404."""

        async def confirm() -> None:
            with _log_errors(self._ctx, f"read the node {name}"):
                if holds(node := await get_named(self._client, Node, name)):
                    await self.begin(group, pods, _ORPHANED if node is None else "out-of-service")
            self._nodes.remove(name)

        if name not in self._nodes and len(self._nodes) < _MAX_IN_FLIGHT:
            self._nodes.add(name)
            group.start_soon(confirm)

    async def _delete(self, pod: Pod, reason: str) -> None:
        write = partial(self._force_delete, reason == _ORPHANED)
        _ATTEMPTS.labels(pod.namespace, reason).value += 1
        with self._pods[pod.uid], _log_errors(self._ctx, f"delete the pod {pod.key}"):
            try:
                await write_if(self._client, pod, partial(_is_as_dead, pod), write, list_live)
            except KubernetesError as error:
                _ERRORS.labels(pod.namespace, reason).value += 1
                if isinstance(error, TransportError) and not isinstance(error, RequestTimeout):
                    self._start_over()
                raise
            self._deleted[pod.uid] = None
        del self._pods[pod.uid]

    def _start_over(self) -> None:
        """Leaves the pending deletions to the next round, which reads their nodes again.

        They may have waited minutes for the rate limit, and a server that has gone away may come
        back from a restore of etcd, with those nodes.
        """
        for pending in self._pods.values():
            pending.cancel()

    async def _force_delete(self, node_is_gone: bool, pod: Pod, version: str | None) -> None:
        client = self._client
        if not has_finished(pod):
            status = failed_status(pod, node_is_gone, self._ctx.now(), self._tracks_generations)
            patch = {"metadata": preconditions(pod, version), "status": status}
            pod = await client.patch(
                Pod,
                pod.name,
                patch,
                namespace=pod.namespace,
                type="strategic",
                subresource="status",
            )
            version = None  # The patch has shown that the server agrees with the cache.
        if not _is_fully_deleted(pod) and await delete(
            client, pod, version, grace_period_seconds=0
        ):
            self._ctx.log.info("deleted the pod %s", pod.key)


class PodGarbageCollector(BackgroundTask):
    """Scans all pods every `period` seconds, and does no work for individual watch events."""

    def __init__(
        self,
        threshold: int,
        *,
        period: float = 20,
        quarantine: float = 40,
        tracks_generations: bool = True,
    ) -> None:
        super().__init__(name="pod-garbage-collector", reads=[Pod, Node])
        self._threshold = threshold
        self._period = period
        self._tracks_generations = tracks_generations
        self._quarantine = Quarantine(quarantine)

    async def run(self, ctx: TaskContext) -> None:
        # Pods on an out-of-service node hold volumes that other pods wait for, so their deletions
        # get a separate rate limit.
        urgent = _Deletes(ctx, ctx.client.derive(), self._tracks_generations)
        routine = _Deletes(ctx, ctx.client, self._tracks_generations)
        async with anyio.create_task_group() as rounds:
            while True:
                await rounds.start(self._round, ctx, urgent, routine)
                await asyncio.sleep(self._period)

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
                    await routine.begin(group, pods, "unscheduled")
                elif is_out_of_service(ctx.caches[Node].get(name)):
                    urgent.begin_if(group, name, is_out_of_service, pods)
            for name in expired:
                routine.begin_if(group, name, lambda node: node is None, candidates.orphaned[name])
            size = len(candidates.finished) if len(candidates.finished) > self._threshold > 0 else 0
            excess = await decide(size, surplus, candidates.finished, self._threshold)
            await routine.begin(group, excess, "terminated")
            task_status.started()


@contextmanager
def _log_errors(ctx: TaskContext, action: str) -> Iterator[None]:
    try:
        yield
    except (KubernetesError, ValueError) as error:
        # The ValueError comes from a node name that is invalid in a URL, which a Binding can set.
        ctx.log.warning("cannot %s: %s", action, error)


def _is_as_dead(cached: Pod, live: Pod) -> bool:
    """Whether the live pod has come as far as the cached one, which a restore of etcd can undo."""
    return (
        live.spec.node_name == cached.spec.node_name
        and is_terminating(live) >= is_terminating(cached)
        and has_finished(live) >= has_finished(cached)
    )


def _is_fully_deleted(pod: Pod) -> bool:
    """Whether the pod has been force-deleted already, and only finalizers keep it."""
    return pod.metadata.deletion_grace_period_seconds == 0 and bool(pod.metadata.finalizers)
