"""The two per-node controllers: one writes taints and labels, the other marks silent nodes."""

import asyncio
from contextlib import suppress

from kcm_controllers.common.nodes import readiness
from kcm_controllers.nodes.nodelifecycle import node_state
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from kcm_controllers.nodes.pods_by_node import PODS_BY_NODE, pods_on
from kcm_controllers.nodes.status_events import record_status_change
from pyinformer import Context, Controller
from pyinformer.api import find_condition, set_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod, PodCondition
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Pacer, Watch
from pyinformer.workqueue import ExponentialRateLimiter

NAME = "node-controller"
# The backoff is capped because a dead node sends no update that would trigger an earlier retry.
MAX_RETRY_SECONDS = 10

SILENT_NODES = "silent-node-controller"


class NodeLifecycleController(Controller[Node]):
    """Keeps a node's taints and beta labels in line with its conditions.

    This controller swaps and removes NoExecute taints, but only `NodeMonitor` adds a node's first
    one. Every write carries the cached resourceVersion, so a stale cache causes a conflict.
    """

    def __init__(self, health: ClusterHealth) -> None:
        super().__init__(
            Node,
            name=NAME,
            workers=8,
            rate_limiter=ExponentialRateLimiter(maximum=MAX_RETRY_SECONDS),
        )
        self._health = health
        self._registered: dict[str, Node] = {}

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if (known := self._registered.get(node.name)) is None or known.uid != node.uid:
            _record_event(node, "RegisteredNode", f"Registered Node {node.name} in Controller", ctx)
        self._registered[node.name] = node
        evicting = node_state.has_no_execute_taint(node) and self._health.may_keep_taint(node.name)
        if (
            with_taints_and_labels := node_state.with_taints_and_labels(
                node, evicting=evicting, now=ctx.now()
            )
        ) is not node:
            with suppress(NotFound):
                await ctx.client.replace(with_taints_and_labels)

    async def deleted(self, key: str, ctx: Context) -> None:
        if node := self._registered.pop(key, None):
            _record_event(node, "RemovingNode", f"Removing Node {key} from Controller", ctx)


def _record_event(node: Node, reason: str, text: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} event: {text}")


def _ready_condition_to_clear(pod: Pod) -> PodCondition | None:
    """Returns the pod's Ready condition, unless it is absent or already False."""
    ready = find_condition(pod.status.conditions, "Ready")
    return ready if ready and ready.status != "False" else None


class SilentNodeController(Controller[Node]):
    """Sets a silent node's conditions to Unknown and marks its pods not ready.

    An outage takes one write for each pod, so this work has its own queue and does not delay
    taints. Every write carries the cached resourceVersion, so a stale cache causes a conflict.
    """

    def __init__(self, health: ClusterHealth) -> None:
        super().__init__(
            Node,
            name=SILENT_NODES,
            event_source=NAME,
            when=lambda _, node: node is not None and node.name in health.silent,
            reads=[Lease],
            watches=[
                Watch(Pod, lambda pod, _: (pod.spec.node_name,), when=self._is_on_silent_node)
            ],
            indexes=[PODS_BY_NODE],
            workers=8,
            rate_limiter=ExponentialRateLimiter(maximum=MAX_RETRY_SECONDS),
        )
        self._health = health

    def _is_on_silent_node(self, _: Pod | None, pod: Pod | None) -> bool:
        silent = self._health.silent
        return bool(
            silent and pod and pod.spec.node_name in silent and _ready_condition_to_clear(pod)
        )

    def _is_silent(self, name: str, ctx: Context) -> bool:
        """Checks the caches again, since a heartbeat may have arrived after the monitor's pass."""
        if name not in self._health.silent or (node := ctx.caches[Node].get(name)) is None:
            return False
        self._health.observe(node, ctx.caches[Lease], asyncio.get_running_loop().time())
        return name in self._health.silent

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if not self._is_silent(node.name, ctx):
            return
        with suppress(NotFound):
            if readiness(node) != "Unknown":
                await _declare_unknown(node, ctx)
            await self._mark_pods_unready(node.name, ctx)

    async def _mark_pods_unready(self, name: str, ctx: Context) -> None:
        on_node = Pacer().each(pods_on(name, ctx.caches))
        pods = [(pod, ready) async for pod in on_node if (ready := _ready_condition_to_clear(pod))]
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
    conditions = node_state.conditions_when_silent(node, ctx.now())
    await ctx.set_status(node, node.status.replace(conditions=conditions))
    ctx.log.info("has gone silent")
    if readiness(node) == "True":
        record_status_change(node, "NodeNotReady", ctx)
