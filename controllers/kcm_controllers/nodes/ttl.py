"""Tells kubelets how long they may cache Secrets and ConfigMaps: longer in a larger cluster."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kcm_controllers.common.writes import unless_gone
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node

ANNOTATION = "node.alpha.kubernetes.io/ttl"


class _Boundary(NamedTuple):
    min_nodes: int
    max_nodes: float
    seconds: str


# The ranges overlap, so that a cluster whose size hovers at an edge does not have its nodes
# rewritten again and again.
_BOUNDARIES = (
    _Boundary(0, 100, "0"),
    _Boundary(90, 500, "15"),
    _Boundary(450, 1000, "30"),
    _Boundary(900, 2000, "60"),
    _Boundary(1800, math.inf, "300"),
)


def ttl_for(count: int, current: str) -> str:
    """Returns the TTL that suits `count` nodes and is nearest to `current`."""
    position = next((i for i, boundary in enumerate(_BOUNDARIES) if boundary.seconds == current), 0)
    fitting = [
        i
        for i, boundary in enumerate(_BOUNDARIES)
        if boundary.min_nodes <= count <= boundary.max_nodes
    ]
    return _BOUNDARIES[min(fitting, key=lambda i: abs(i - position))].seconds


def most_common_ttl(nodes: Iterable[Node]) -> str:
    """Returns the TTL that most nodes have, which is the previous leader's choice."""
    values = Counter(node.metadata.annotations.get(ANNOTATION) for node in nodes)
    return next((value for value, _ in values.most_common() if value), "0")


class TTLController(Controller[Node]):
    """A node gets a new TTL only at its next update, which spreads the writes over minutes."""

    def __init__(self) -> None:
        super().__init__(Node, name="ttl-controller", workers=5)
        self._ttl = ""

    def _update_ttl(self, ctx: Context) -> None:
        nodes = ctx.caches[Node]
        self._ttl = ttl_for(len(nodes), self._ttl or most_common_ttl(nodes.list()))

    async def reconcile(self, node: Node, ctx: Context) -> None:
        self._update_ttl(ctx)
        if node.metadata.annotations.get(ANNOTATION) != self._ttl:
            patch = {"metadata": {"annotations": {ANNOTATION: self._ttl}}}
            with unless_gone(node):
                await ctx.client.patch(Node, node.name, patch)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._update_ttl(ctx)
