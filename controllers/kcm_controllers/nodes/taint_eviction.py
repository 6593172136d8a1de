"""Deletes pods from a node with a NoExecute taint, once their tolerations have run out."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import get_named, write_if
from kcm_controllers.common.placement import Tolerations
from kcm_controllers.common.pods import is_terminating, observed_generation
from kcm_controllers.nodes.eviction import MAX_WAIT, EvictionMetrics, mark_and_delete
from kcm_controllers.nodes.pods_by_node import PODS_BY_NODE, pods_on
from pyinformer import Context, Controller
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node, Pod, PodCondition, Taint, Toleration
from pyinformer.runtime import Caches, Index, Watch

_EVENT = "TaintManagerEviction"
_REASON = "DeletionByTaintManager"
_STALE_NODE_WAIT = 2
# The Go binary evicts all due pods at once. With few workers, a slow webhook would delay them.
_WORKERS = 64

_METRICS = EvictionMetrics("taint_eviction_controller")


def evicting_taints(node: Node | None) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.effect == "NoExecute"] if node else []


_TAINTED = Index(
    Node, "tainted-no-execute", lambda node: [node.name] if evicting_taints(node) else []
)


def deadline(
    taints: Sequence[Taint], tolerations: Sequence[Toleration], now: float, earlier: float | None
) -> float | None:
    """Returns when a pod must be evicted, or None for never.

    `earlier` is the pod's previous deadline. Only the first toleration that matches a taint counts.
    A running countdown is not moved, so a node that flaps between not ready and unreachable still
    loses its pods.
    """
    used = _tolerations_for(taints, tolerations)
    if used is None:
        return now
    limits = [each.toleration_seconds for each in used if each.toleration_seconds is not None]
    if not limits:
        return None
    return now + max(0, min(limits)) if earlier is None else earlier


def _tolerations_for(
    taints: Sequence[Taint], tolerations: Sequence[Toleration]
) -> list[Toleration] | None:
    """Returns the toleration that matches each taint, or None if some taint is not tolerated."""
    used = list(filter(None, map(Tolerations(tolerations).of, taints))) if taints else []
    return used if len(used) == len(taints) else None


def _is_evicted(pod: Pod) -> bool:
    target = find_condition(pod.status.conditions, "DisruptionTarget")
    return is_terminating(pod) and target is not None and target.reason == _REASON


def _if_on_a_tainted_node(pod: Pod, caches: Caches) -> Iterable[str]:
    return (pod.key,) if caches[Node].count_by_index(_TAINTED.name, pod.spec.node_name) else ()


def _pod_keys_on(node: Node, caches: Caches) -> Iterable[str]:
    return [pod.key for pod in pods_on(node.name, caches)]


def _taints_changed(old: Node | None, new: Node | None) -> bool:
    if old and new and old.spec is new.spec:
        return False
    return evicting_taints(old) != evicting_taints(new)


@dataclass
class _Countdown:
    pod: Pod
    ends: float | None = None
    """The time on the loop's clock at which the pod's tolerations run out."""
    due_since: float | None = None
    """When the eviction became due. It is set once the eviction has been announced."""
    evicted: bool = False


class TaintEvictionController(Controller[Pod]):
    """Queues only the pods that are on a tainted node or that have a countdown."""

    def __init__(self, *, tracks_generations: bool = True) -> None:
        _METRICS.show()
        self._tracks_generations = tracks_generations
        self._countdowns: dict[str, _Countdown] = {}
        super().__init__(
            Pod,
            name="taint-eviction-controller",
            when=lambda old, _: old is not None and old.key in self._countdowns,
            watches=[
                Watch(Pod, _if_on_a_tainted_node),
                Watch(Node, _pod_keys_on, when=_taints_changed),
            ],
            indexes=[PODS_BY_NODE, _TAINTED],
            workers=_WORKERS,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        now = asyncio.get_running_loop().time()
        taints = evicting_taints(ctx.caches[Node].get(pod.spec.node_name))
        if (countdown := self._countdowns.get(pod.key)) and countdown.pod.uid != pod.uid:
            self._cancel(pod.key, ctx)
            countdown = None
        size, earlier = len(taints) + size_of([pod]), countdown.ends if countdown else None
        ends = await decide(size, lambda: deadline(taints, pod.spec.tolerations, now, earlier))
        if ends is None:
            self._cancel(pod.key, ctx)
            return
        countdown = self._countdowns.setdefault(pod.key, _Countdown(pod))
        # An untolerated taint stores no deadline, because the taint may be removed or tolerated
        # before the eviction succeeds.
        if await decide(size, _tolerations_for, taints, pod.spec.tolerations) is not None:
            countdown.ends = ends
        if (countdown.evicted and is_terminating(pod)) or _is_evicted(pod):
            countdown.evicted = True
        elif ends > now:
            ctx.requeue_after(min(ends - now, MAX_WAIT))
        elif await _server_has_taints(taints, pod.spec.node_name, ctx):
            if countdown.due_since is None:
                ctx.event(pod, _EVENT, f"Marking for deletion Pod {pod.key}")
                countdown.due_since = ends
            countdown.evicted = await _evict(
                pod, countdown.due_since, self._tracks_generations, ctx
            )
        else:
            ctx.requeue_after(_STALE_NODE_WAIT)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._cancel(key, ctx)

    def _cancel(self, key: str, ctx: Context) -> None:
        if (countdown := self._countdowns.pop(key, None)) and not countdown.evicted:
            ctx.event(countdown.pod, _EVENT, f"Cancelling deletion of Pod {key}")


async def _server_has_taints(taints: list[Taint], node_name: str, ctx: Context) -> bool:
    node = await get_named(ctx.client, Node, node_name)
    return await decide(len(taints), lambda: set(taints) <= set(evicting_taints(node)))


async def _evict(cached: Pod, due_since: float, tracks_generations: bool, ctx: Context) -> bool:
    """Evicts the pod. Returns False if it has a new toleration, which the watch will deliver."""
    is_spared = False

    def is_as_cached(live: Pod) -> bool:
        nonlocal is_spared
        place = live.spec.node_name, live.spec.tolerations
        is_spared = place != (cached.spec.node_name, cached.spec.tolerations)
        return not is_spared

    async def evict(pod: Pod, version: str | None) -> None:
        why = PodCondition(
            reason=_REASON,
            message="Taint manager: deleting due to NoExecute taint",
            observed_generation=observed_generation(pod, tracks_generations),
        )
        if await mark_and_delete(pod, version, why, ctx):
            _METRICS.count(asyncio.get_running_loop().time() - due_since)
            ctx.log.info("evicted from the tainted node %s", pod.spec.node_name)

    await write_if(ctx.client, cached, is_as_cached, evict)
    return not is_spared
