"""Tells kubelets how long they may cache Secrets and ConfigMaps: longer in a larger cluster."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node
from pyinformer.client import NotFound

ANNOTATION = "node.alpha.kubernetes.io/ttl"


class _Band(NamedTuple):
    fewest: int
    most: float
    seconds: str


# They overlap, so that a cluster at a boundary does not have its nodes rewritten again and again.
_BANDS = (
    _Band(0, 100, "0"),
    _Band(90, 500, "15"),
    _Band(450, 1000, "30"),
    _Band(900, 2000, "60"),
    _Band(1800, math.inf, "300"),
)


def ttl_for(count: int, current: str) -> str:
    """Of the values that suit `count` nodes, the nearest to `current`."""
    position = next((i for i, band in enumerate(_BANDS) if band.seconds == current), 0)
    fitting = [i for i, band in enumerate(_BANDS) if band.fewest <= count <= band.most]
    return _BANDS[min(fitting, key=lambda i: abs(i - position))].seconds


def prevailing(nodes: Iterable[Node]) -> str:
    """What the last leader had settled on."""
    values = Counter(node.metadata.annotations.get(ANNOTATION) for node in nodes)
    return next((value for value, _ in values.most_common() if value), "0")


class TTLController(Controller[Node]):
    """A node gets a new value at its next change, which spreads the writes over minutes."""

    def __init__(self) -> None:
        super().__init__(Node, name="ttl-controller", workers=5)
        self._ttl = ""

    def _follow_size(self, ctx: Context) -> None:
        nodes = ctx.caches[Node]
        self._ttl = ttl_for(len(nodes), self._ttl or prevailing(nodes.list()))

    async def reconcile(self, node: Node, ctx: Context) -> None:
        self._follow_size(ctx)
        if node.metadata.annotations.get(ANNOTATION) != self._ttl:
            patch = {"metadata": {"annotations": {ANNOTATION: self._ttl}}}
            with suppress(NotFound):
                await ctx.client.patch(Node, node.name, patch)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._follow_size(ctx)
