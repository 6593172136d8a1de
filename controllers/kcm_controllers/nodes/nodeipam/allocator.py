"""Chooses a free pod CIDR for a node. Nothing here talks to the API server."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network

from kcm_controllers.common.cidrs import parse_cidr
from pyinformer.api.core.v1 import Node
from pyinformer.cache import Lister
from pyinformer.runtime import Index

Network = IPv4Network | IPv6Network

_BY_BLOCK = "pod-cidr-blocks"
_WAITING, _MULTI_BLOCK, _OUT_OF_RANGE = "waiting", "wide", "stray"


class CidrSet:
    """One range of `--cluster-cidr`, divided into numbered blocks of the node mask size.

    The set does not record which blocks are taken, so its memory does not grow with the range.
    """

    def __init__(self, network: Network, mask_size: int, excluded: Iterable[Network] = ()) -> None:
        if not network.prefixlen <= mask_size <= network.max_prefixlen:
            raise ValueError(
                f"the node mask size for {network} must be from {network.prefixlen} "
                f"to {network.max_prefixlen}, not {mask_size}"
            )
        self.network = network
        self._mask_size = mask_size
        self._host_bits = network.max_prefixlen - mask_size
        self.size = 1 << (mask_size - network.prefixlen)
        self.excluded = list(excluded)
        self._cursor = 0

    def blocks_of(self, network: Network) -> range:
        """Returns the numbers of the blocks that overlap `network`."""
        if network.version != self.network.version:
            return range(0)
        base = int(self.network.network_address)
        first = (int(network.network_address) - base) >> self._host_bits
        last = (int(network.broadcast_address) - base) >> self._host_bits
        return range(max(first, 0), min(last + 1, self.size))

    def find(self, is_taken: Callable[[int], bool], avoiding: Iterable[Network]) -> Network | None:
        """Returns the first free block from the cursor on, wrapping round, or None.

        `is_taken` is asked about one block at a time. The networks in `avoiding` are skipped in one
        step, however large they are.
        """
        spans = filter(None, map(self.blocks_of, (*self.excluded, *avoiding)))
        ordered = sorted(spans, key=lambda span: span.start)
        for block, end in (self._cursor, self.size), (0, self._cursor):
            for span in (*ordered, range(end, end)):
                for candidate in range(block, min(span.start, end)):
                    if not is_taken(candidate):
                        return self._network_of(candidate)
                block = max(block, span.stop)
        return None

    def move_past(self, network: Network) -> None:
        """Advances the cursor, so that a freed block is reused late, after its routes are gone."""
        self._cursor = self.blocks_of(network).stop % self.size

    def _network_of(self, block: int) -> Network:
        address = int(self.network.network_address) + (block << self._host_bits)
        return type(self.network)((address, self._mask_size))


class NoCidrAvailable(Exception):
    pass


def networks_of(node: Node) -> Iterator[Network]:
    for cidr in node.spec.pod_cidrs:
        with suppress(ValueError):
            yield parse_cidr(cidr)


class CidrAllocator:
    """Treats a block as taken if a cached node has it, or if it is reserved for a node.

    A reservation lasts until the cache shows that its node has a CIDR or is gone, because a write
    that got no reply may still be applied. It ends sooner only if the server has refused every
    write of it.
    """

    def __init__(
        self,
        cidr_sets: Sequence[CidrSet],
        on_search: Callable[[CidrSet, int], None] = lambda *_: None,
    ) -> None:
        """`on_search` is told how many taken blocks a search tried before it found a free one."""
        self._on_search = on_search
        self._cidr_sets = cidr_sets
        self._reserved: dict[tuple[str, str], list[Network]] = {}
        self._maybe_written: set[tuple[str, str]] = set()
        self.index = Index(Node, _BY_BLOCK, self._index_values)

    def _index_values(self, node: Node) -> Iterator[Hashable]:
        """Indexes a node by its blocks, or as waiting, out of range or spanning several blocks."""
        if not node.spec.pod_cidrs:
            yield _WAITING
        for network in networks_of(node):
            spans = [span for cidr_set in self._cidr_sets if (span := cidr_set.blocks_of(network))]
            if not spans:
                yield _OUT_OF_RANGE
            for span in spans:
                yield (network.version, span.start) if span.stop - span.start == 1 else _MULTI_BLOCK

    def waiting(self, nodes: Lister[Node]) -> list[Node]:
        """Returns the nodes that have no CIDR yet."""
        return nodes.by_index(_BY_BLOCK, _WAITING)

    def out_of_range(self, nodes: Lister[Node]) -> list[Node]:
        """Returns the nodes that have a CIDR outside `--cluster-cidr`."""
        return nodes.by_index(_BY_BLOCK, _OUT_OF_RANGE)

    def reserve(self, node: Node, nodes: Lister[Node]) -> list[Network]:
        """Reserves a block of each range for the node, or raises `NoCidrAvailable`.

        Repeated calls for one node return the same blocks.
        """
        self._reserved = {
            (name, uid): networks
            for (name, uid), networks in self._reserved.items()
            if (cached := nodes.get(name)) and cached.uid == uid and not cached.spec.pod_cidrs
        }
        self._maybe_written &= self._reserved.keys()
        if (node.name, node.uid) not in self._reserved:
            found = [self._find(cidr_set, nodes) for cidr_set in self._cidr_sets]
            for cidr_set, network in zip(self._cidr_sets, found, strict=True):
                cidr_set.move_past(network)
            self._reserved[node.name, node.uid] = found
        return self._reserved[node.name, node.uid]

    @property
    def has_reservations(self) -> bool:
        return bool(self._reserved)

    def note_failure(self, node: Node, *, may_have_landed: bool) -> None:
        """Releases the node's reservation, unless some write of it may have been applied."""
        if may_have_landed:
            self._maybe_written.add((node.name, node.uid))
        elif (node.name, node.uid) not in self._maybe_written:
            self._reserved.pop((node.name, node.uid), None)

    def _find(self, cidr_set: CidrSet, nodes: Lister[Node]) -> Network:
        tries = 0

        def is_taken(block: int) -> bool:
            nonlocal tries
            tries += 1
            return nodes.count_by_index(_BY_BLOCK, (cidr_set.network.version, block)) > 0

        multi_block = (
            each for node in nodes.by_index(_BY_BLOCK, _MULTI_BLOCK) for each in networks_of(node)
        )
        reserved = (each for networks in self._reserved.values() for each in networks)
        if (found := cidr_set.find(is_taken, (*multi_block, *reserved))) is None:
            raise NoCidrAvailable(f"{cidr_set.network} has no free block")
        self._on_search(cidr_set, tries - 1)
        return found
