"""How much of each range of `--cluster-cidr` is taken."""

from collections import Counter
from collections.abc import Iterable, Sequence

from kcm_controllers.common.metrics import GaugeTask, ScrapedGauge, counter, exponential, histogram
from kcm_controllers.nodes.nodeipam.allocator import CidrSet, networks_of
from pyinformer.api.core.v1 import Node
from pyinformer.runtime import Caches

_PREFIX, _BY = "node_ipam_controller", "clusterCIDR"
_ALLOCATIONS = counter(f"{_PREFIX}_cidrset_cidrs_allocations_total", "Blocks taken.", _BY)
_RELEASES = counter(f"{_PREFIX}_cidrset_cidrs_releases_total", "Blocks freed.", _BY)
_USAGE = ScrapedGauge(f"{_PREFIX}_cidrset_usage_cidrs", "The share of blocks that is taken.", _BY)
# The misspelling is the Go binary's.
_SIZE = ScrapedGauge(f"{_PREFIX}_cirdset_max_cidrs", "The blocks in the range.", _BY)
_TRIES = histogram(
    f"{_PREFIX}_cidrset_allocation_tries_per_request",
    "Taken blocks that were passed over to find a free one.",
    _BY,
    bounds=exponential(1, 5, 5),
)


def count_search(cidr_set: CidrSet, tries: int) -> None:
    _TRIES.labels(cidr_set.network).observe(tries)


def _blocks_in(spans: Iterable[range]) -> int:
    """Counts a block once, however many of the spans have it."""
    count = end = 0
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        count += max(0, span.stop - max(span.start, end))
        end = max(end, span.stop)
    return count


class RangeUsage:
    """Follows the nodes' blocks. `task` shows the gauges."""

    def __init__(self, cidr_sets: Sequence[CidrSet]) -> None:
        self._spans = {each: Counter(map(each.blocks_of, each.excluded)) for each in cidr_sets}
        self.task = GaugeTask("node-ipam-gauges", {_USAGE: self._usage, _SIZE: self._sizes})

    def note(self, old: Node | None, new: Node | None) -> None:
        if (old and old.spec.pod_cidrs) == (new and new.spec.pod_cidrs):
            return
        for node, step, total in (old, -1, _RELEASES), (new, 1, _ALLOCATIONS):
            for network in networks_of(node) if node else ():
                for cidr_set, spans in self._spans.items():
                    if span := cidr_set.blocks_of(network):
                        total.labels(cidr_set.network).value += span.stop - span.start
                        spans[span] += step
                        if not spans[span]:
                            del spans[span]

    def _usage(self, _: Caches) -> dict[tuple[str, ...], float]:
        return {
            (str(each.network),): _blocks_in(list(spans)) / each.size
            for each, spans in self._spans.items()
        }

    def _sizes(self, _: Caches) -> dict[tuple[str, ...], float]:
        return {(str(each.network),): each.size for each in self._spans}
