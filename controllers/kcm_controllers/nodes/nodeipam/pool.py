"""A cluster's range of one family, cut into numbered blocks of a node's size."""

from collections.abc import Callable, Iterable
from ipaddress import IPv4Network, IPv6Network

Network = IPv4Network | IPv6Network


class Pool:
    """It keeps no record of what is taken, so a range of any size costs nothing."""

    def __init__(self, network: Network, mask_size: int, excluded: Iterable[Network] = ()) -> None:
        if not network.prefixlen <= mask_size <= network.max_prefixlen:
            raise ValueError(
                f"the node mask size for {network} must be from {network.prefixlen} "
                f"to {network.max_prefixlen}, not {mask_size}"
            )
        self.network = network
        self._mask_size = mask_size
        self._host_bits = network.max_prefixlen - mask_size
        self._size = 1 << (mask_size - network.prefixlen)
        self._excluded = list(excluded)
        self._cursor = 0

    def blocks_of(self, network: Network) -> range:
        """The blocks that share an address with `network`."""
        if network.version != self.network.version:
            return range(0)
        base = int(self.network.network_address)
        first = (int(network.network_address) - base) >> self._host_bits
        last = (int(network.broadcast_address) - base) >> self._host_bits
        return range(max(first, 0), min(last + 1, self._size))

    def find(self, is_taken: Callable[[int], bool], avoiding: Iterable[Network]) -> Network | None:
        """The first free block from the cursor on, wrapping round; None if there is none.

        `is_taken` knows of single blocks. Networks to avoid are jumped over, however large.
        """
        spans = filter(None, map(self.blocks_of, (*self._excluded, *avoiding)))
        ordered = sorted(spans, key=lambda span: span.start)
        for block, end in (self._cursor, self._size), (0, self._cursor):
            for span in (*ordered, range(end, end)):
                for candidate in range(block, min(span.start, end)):
                    if not is_taken(candidate):
                        return self._network_of(candidate)
                block = max(block, span.stop)
        return None

    def move_past(self, network: Network) -> None:
        """So a released block is reused as late as possible, when no route to it lingers."""
        self._cursor = self.blocks_of(network).stop % self._size

    def _network_of(self, block: int) -> Network:
        address = int(self.network.network_address) + (block << self._host_bits)
        return type(self.network)((address, self._mask_size))
