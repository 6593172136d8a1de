"""Which blocks are taken: those of cached nodes, and those promised to nodes that show none yet."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_network

from kcm_controllers.nodes.nodeipam.pool import Network, Pool
from pyinformer.api.core.v1 import Node
from pyinformer.cache import Lister
from pyinformer.runtime import Index

_BY_BLOCK = "pod-cidr-blocks"
_WAITING, _WIDE, _STRAY = "waiting", "wide", "stray"
# The server admits them, and reads the number as decimal; Python refuses them.
_LEADING_ZEROS = re.compile(r"\b0+(?=\d)")


class Exhausted(Exception):
    pass


def _networks(node: Node) -> Iterator[Network]:
    for cidr in node.spec.pod_cidrs:
        with suppress(ValueError):
            yield ip_network(_LEADING_ZEROS.sub("", cidr), strict=False)


class Ledger:
    """A promise lasts until the cache shows its node gone or with a CIDR, which never changes.

    Until then a write of it may still land, whatever became of the reply. Only if the server has
    refused every such write does the promise end sooner.
    """

    def __init__(self, pools: Sequence[Pool]) -> None:
        self._pools = pools
        self._promised: dict[tuple[str, str], list[Network]] = {}
        self._in_doubt: set[tuple[str, str]] = set()
        self.index = Index(Node, _BY_BLOCK, self._entries)

    def _entries(self, node: Node) -> Iterator[Hashable]:
        if not node.spec.pod_cidrs:
            yield _WAITING
        for network in _networks(node):
            spans = [span for pool in self._pools if (span := pool.blocks_of(network))]
            if not spans:
                yield _STRAY
            for span in spans:
                yield (network.version, span.start) if span.stop - span.start == 1 else _WIDE

    def waiting(self, nodes: Lister[Node]) -> list[Node]:
        return nodes.by_index(_BY_BLOCK, _WAITING)

    def strays(self, nodes: Lister[Node]) -> list[Node]:
        """The nodes with a CIDR outside the cluster's ranges."""
        return nodes.by_index(_BY_BLOCK, _STRAY)

    def promise(self, node: Node, nodes: Lister[Node]) -> list[Network]:
        """A block of each pool, the same at every call for one node; or else `Exhausted`."""
        self._promised = {
            (name, uid): networks
            for (name, uid), networks in self._promised.items()
            if (cached := nodes.get(name)) and cached.uid == uid and not cached.spec.pod_cidrs
        }
        self._in_doubt &= self._promised.keys()
        if (node.name, node.uid) not in self._promised:
            found = [self._find(pool, nodes) for pool in self._pools]
            for pool, network in zip(self._pools, found, strict=True):
                pool.move_past(network)
            self._promised[node.name, node.uid] = found
        return self._promised[node.name, node.uid]

    @property
    def has_promises(self) -> bool:
        return bool(self._promised)

    def note_failure(self, node: Node, *, may_have_landed: bool) -> None:
        if may_have_landed:
            self._in_doubt.add((node.name, node.uid))
        elif (node.name, node.uid) not in self._in_doubt:
            self._promised.pop((node.name, node.uid), None)

    def _find(self, pool: Pool, nodes: Lister[Node]) -> Network:
        def is_taken(block: int) -> bool:
            return nodes.count_by_index(_BY_BLOCK, (pool.network.version, block)) > 0

        wide = (each for node in nodes.by_index(_BY_BLOCK, _WIDE) for each in _networks(node))
        promised = (each for networks in self._promised.values() for each in networks)
        if (found := pool.find(is_taken, (*wide, *promised))) is None:
            raise Exhausted(f"{pool.network} has no free block")
        return found
