"""Reports for a node that has gone silent: its conditions, and its pods' readiness."""

import asyncio
from contextlib import suppress

from kcm_controllers.common.nodes import readiness
from kcm_controllers.nodes.nodelifecycle import marks
from kcm_controllers.nodes.nodelifecycle.controller import MAX_RETRY_SECONDS, NAME
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from kcm_controllers.nodes.pods_by_node import PODS_BY_NODE, pods_on
from kcm_controllers.nodes.status_events import report_status
from pyinformer import Context, Controller
from pyinformer.api import find_condition, set_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Pacer, Watch
from pyinformer.workqueue import ExponentialRateLimiter

SILENT_NODES = "silent-node-controller"


def _standing_readiness(pod: Pod) -> PodCondition | None:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready if ready and ready.status != "False" else None


class SilentNodeController(Controller[Node]):
    """An outage means a write for each pod, so this has a queue apart from that of the taints.

    Every write carries the version that was judged, so a stale cache ends in a conflict.
    """

    def __init__(self, health: ClusterHealth) -> None:
        super().__init__(
            Node,
            name=SILENT_NODES,
            event_source=NAME,
            when=lambda _, node: node is not None and node.name in health.silent,
            reads=[Lease],
            watches=[Watch(Pod, lambda pod, _: (pod.spec.node_name,), when=self._is_cut_off)],
            indexes=[PODS_BY_NODE],
            workers=8,
            rate_limiter=ExponentialRateLimiter(maximum=MAX_RETRY_SECONDS),
        )
        self._health = health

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
        if not self._is_silent(node.name, ctx):
            return
        with suppress(NotFound):
            if readiness(node) != "Unknown":
                await _declare_unknown(node, ctx)
            await self._mark_pods_unready(node.name, ctx)

    async def _mark_pods_unready(self, name: str, ctx: Context) -> None:
        residents = Pacer().each(pods_on(name, ctx.caches))
        pods = [(pod, ready) async for pod in residents if (ready := _standing_readiness(pod))]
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


async def _declare_unknown(node: Node, ctx: Context) -> None:
    conditions = marks.conditions_when_silent(node, ctx.now())
    await ctx.set_status(node, node.status.replace(conditions=conditions))
    ctx.log.info("has gone silent")
    if readiness(node) == "True":
        report_status(node, "NodeNotReady", ctx)
