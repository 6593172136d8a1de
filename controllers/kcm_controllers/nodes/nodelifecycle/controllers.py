"""The two per-node controllers: one writes taints and labels, the other marks silent nodes."""

import asyncio
from functools import partial

from kcm_controllers.common.live import get_live, retry_live
from kcm_controllers.common.nodes import readiness
from kcm_controllers.common.writes import despite_errors
from kcm_controllers.nodes.nodelifecycle import node_state
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from kcm_controllers.nodes.pods_by_node import PODS_BY_NODE, pods_on
from kcm_controllers.nodes.status_events import record_status_change
from pyinformer import Client, Context, Controller
from pyinformer.api import find_condition, set_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod, PodCondition, Taint
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import Pacer, Watch
from pyinformer.workqueue import ExponentialRateLimiter

NAME = "node-controller"
# The backoff is capped because a dead node sends no update that would trigger an earlier retry.
MAX_RETRY_SECONDS = 10
# A policy may refuse the labels of every node, and quick retries would use up the taints' rate.
_LABEL_RETRY_SECONDS = 300

SILENT_NODES = "silent-node-controller"


async def patch_taints(client: Client, node: Node, taints: list[Taint]) -> Node:
    """The list is replaced whole, so the version guards the taints that others have added."""
    patch = {"metadata": {"resourceVersion": node.resource_version}, "spec": {"taints": taints}}
    return await client.patch(Node, node.name, patch, type="strategic")


class NodeLifecycleController(Controller[Node]):
    """Keeps a node's taints and beta labels in line with its conditions.

    This controller swaps and removes NoExecute taints, but only `NodeMonitor` adds a node's first
    one. Taints and labels are written separately, so that a refusal of one does not stop the other.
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
        await retry_live(ctx.client, node, partial(self._correct, ctx))

    async def _correct(self, ctx: Context, node: Node) -> None:
        evicting = node_state.has_no_execute_taint(node) and self._health.may_keep_taint(node.name)
        taints = node_state.corrected_taints(node, evicting=evicting, now=ctx.now())
        try:
            if taints is not None:
                node = await patch_taints(ctx.client, node, taints)
        except Conflict:
            raise
        except KubernetesError:
            await _correct_labels(node, ctx)
            raise
        await _correct_labels(node, ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        if node := self._registered.pop(key, None):
            _record_event(node, "RemovingNode", f"Removing Node {key} from Controller", ctx)


async def _correct_labels(node: Node, ctx: Context) -> None:
    if not (labels := node_state.corrected_labels(node)):
        return
    patch = {"metadata": {"resourceVersion": node.resource_version, "labels": labels}}
    try:
        await ctx.client.patch(Node, node.name, patch, type="strategic")
    except (Conflict, NotFound):
        raise
    except KubernetesError as error:
        ctx.log.warning("cannot write the beta labels: %s", error)
        ctx.requeue_after(_LABEL_RETRY_SECONDS)


def _record_event(node: Node, reason: str, text: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} event: {text}")


def _ready_condition_to_clear(pod: Pod) -> PodCondition | None:
    """Returns the pod's Ready condition, unless it is absent or already False."""
    ready = find_condition(pod.status.conditions, "Ready")
    return ready if ready and ready.status != "False" else None


class SilentNodeController(Controller[Node]):
    """Sets a silent node's conditions to Unknown and marks its pods not ready.

    An outage takes one write for each pod, so this work has its own queue and does not delay
    taints. The node's write carries its resourceVersion. After a conflict the node is read from
    the server, which shows any heartbeat that the watch has not delivered.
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

    async def _read(self, client: Client, node: Node) -> Node | None:
        if (live := await get_live(client, node)) is not None:
            self._health.observe_live(live, asyncio.get_running_loop().time())
        return live

    async def reconcile(self, node: Node, ctx: Context) -> None:
        await retry_live(ctx.client, node, partial(self._declare_unknown, ctx), self._read)
        await self._mark_pods_unready(node, ctx)

    async def _declare_unknown(self, ctx: Context, node: Node) -> None:
        if readiness(node) == "Unknown" or not self._is_silent(node.name, ctx):
            return
        conditions = node_state.conditions_when_silent(node, ctx.now())
        await ctx.set_status(node, node.status.replace(conditions=conditions))
        ctx.log.info("has gone silent")
        if readiness(node) == "True":
            record_status_change(node, "NodeNotReady", ctx)

    async def _mark_pods_unready(self, node: Node, ctx: Context) -> None:
        on_node = Pacer().each(pods_on(node.name, ctx.caches))
        pods = [pod async for pod in on_node if _ready_condition_to_clear(pod)]
        if not pods or not self._is_silent(node.name, ctx):
            return
        if (live := await self._read(ctx.client, node)) is None or readiness(live) != "Unknown":
            return
        await despite_errors(
            *(
                partial(retry_live, ctx.client, pod, partial(self._mark_unready, ctx))
                for pod in pods
            )
        )

    async def _mark_unready(self, ctx: Context, pod: Pod) -> None:
        if (ready := _ready_condition_to_clear(pod)) and self._is_silent(pod.spec.node_name, ctx):
            unready = set_condition(pod.status.conditions, ready.replace(status="False"), ctx.now())
            await ctx.set_status(pod, pod.status.replace(conditions=unready))
            ctx.event(pod, "NodeNotReady", "Node is not ready", warning=True)
