"""Brings one node, and the readiness of its pods, in line with what is known of its health."""

import asyncio
from contextlib import suppress

from kcm_controllers.nodes.nodelifecycle import marks
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from kcm_controllers.nodes.readiness import readiness
from kcm_controllers.nodes.residents import PODS_BY_NODE, pods_on
from kcm_controllers.nodes.status_events import report_status
from pyinformer import Context, Controller
from pyinformer.api import find_condition, set_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Watch
from pyinformer.workqueue import ExponentialRateLimiter

NAME = "node-controller"
# A dead node sends no change that would cut a long backoff short.
_LONGEST_RETRY = 10


def _standing_readiness(pod: Pod) -> PodCondition | None:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready if ready and ready.status != "False" else None


class NodeLifecycleController(Controller[Node]):
    """It swaps and removes NoExecute taints, but only `NodeMonitor` gives a node its first.

    Every write carries the version that was judged, so a stale cache ends in a conflict.
    """

    def __init__(self, health: ClusterHealth) -> None:
        super().__init__(
            Node,
            name=NAME,
            reads=[Lease],
            watches=[Watch(Pod, lambda pod, _: (pod.spec.node_name,), when=self._is_cut_off)],
            indexes=[PODS_BY_NODE],
            workers=8,
            rate_limiter=ExponentialRateLimiter(maximum=_LONGEST_RETRY),
        )
        self._health = health
        self._registered: dict[str, Node] = {}

    def _is_cut_off(self, _: Pod | None, pod: Pod | None) -> bool:
        silent = self._health.silent
        return bool(silent and pod and pod.spec.node_name in silent and _standing_readiness(pod))

    def _is_silent(self, name: str, ctx: Context) -> bool:
        """The caches may have heard from it since the last survey."""
        if name not in self._health.silent or (node := ctx.caches[Node].get(name)) is None:
            return False
        self._health.listen(node, ctx.caches[Lease], asyncio.get_running_loop().time())
        return name in self._health.silent

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if (known := self._registered.get(node.name)) is None or known.uid != node.uid:
            _announce(node, "RegisteredNode", f"Registered Node {node.name} in Controller", ctx)
        self._registered[node.name] = node
        with suppress(NotFound):
            if self._is_silent(node.name, ctx) and readiness(node) != "Unknown":
                node = await _declare_unknown(node, ctx)
            try:
                evicting = marks.is_evicting(node) and not self._health.all_down
                if (marked := marks.marked(node, evicting=evicting, now=ctx.now())) is not node:
                    await ctx.client.replace(marked)
            finally:  # Traffic must leave a dead node even if something refuses its taints.
                await self._mark_pods_unready(node.name, ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        if node := self._registered.pop(key, None):
            _announce(node, "RemovingNode", f"Removing Node {key} from Controller", ctx)

    async def _mark_pods_unready(self, name: str, ctx: Context) -> None:
        if not self._is_silent(name, ctx):
            return
        pods = [(pod, it) for pod in pods_on(name, ctx.caches) if (it := _standing_readiness(pod))]
        if not pods or readiness(await ctx.client.get(Node, name)) != "Unknown":
            return
        failure = None
        for pod, ready in pods:
            if not self._is_silent(name, ctx):
                return
            unready = set_condition(pod.status.conditions, ready.replace(status="False"), ctx.now())
            try:
                with suppress(NotFound):
                    await ctx.set_status(pod, pod.status.replace(conditions=unready))
                    ctx.event(pod, "NodeNotReady", "Node is not ready", warning=True)
            except KubernetesError as error:
                failure = error
        if failure:
            raise failure


def _announce(node: Node, reason: str, text: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} event: {text}")


async def _declare_unknown(node: Node, ctx: Context) -> Node:
    conditions = marks.conditions_when_silent(node, ctx.now())
    written = await ctx.set_status(node, node.status.replace(conditions=conditions))
    ctx.log.info("has gone silent")
    if readiness(node) == "True":
        report_status(node, "NodeNotReady", ctx)
    return written
