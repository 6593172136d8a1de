"""Brings one node's taints and labels in line with its conditions."""

from contextlib import suppress

from kcm_controllers.nodes.nodelifecycle import marks
from kcm_controllers.nodes.nodelifecycle.health import ClusterHealth
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node
from pyinformer.client import NotFound
from pyinformer.workqueue import ExponentialRateLimiter

NAME = "node-controller"
# A dead node sends no change that would cut a long backoff short.
MAX_RETRY_SECONDS = 10


class NodeLifecycleController(Controller[Node]):
    """It swaps and removes NoExecute taints, but only `NodeMonitor` gives a node its first.

    Every write carries the version that was judged, so a stale cache ends in a conflict.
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
            _announce(node, "RegisteredNode", f"Registered Node {node.name} in Controller", ctx)
        self._registered[node.name] = node
        evicting = marks.is_evicting(node) and self._health.may_keep_taint(node.name)
        if (marked := marks.marked(node, evicting=evicting, now=ctx.now())) is not node:
            with suppress(NotFound):
                await ctx.client.replace(marked)

    async def deleted(self, key: str, ctx: Context) -> None:
        if node := self._registered.pop(key, None):
            _announce(node, "RemovingNode", f"Removing Node {key} from Controller", ctx)


def _announce(node: Node, reason: str, text: str, ctx: Context) -> None:
    ctx.event(node, reason, f"Node {node.name} event: {text}")
