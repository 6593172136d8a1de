"""Writes `spec.podCIDRs` on each node that has none. The field cannot be changed afterwards."""

from collections.abc import Iterable, Sequence

from kcm_controllers.common.metrics import observing
from kcm_controllers.common.writes import unless_gone
from kcm_controllers.nodes.nodeipam.allocator import CidrAllocator, CidrSet, NoCidrAvailable
from kcm_controllers.nodes.nodeipam.metrics import RangeUsage, count_search
from kcm_controllers.nodes.status_events import record_status_change
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches, Watch

_RETRY_SECONDS = 60
_RESERVED_RETRY_SECONDS = 5


class NodeIPAMController(Controller[Node]):
    def __init__(self, cidr_sets: Sequence[CidrSet]) -> None:
        self._allocator = CidrAllocator(cidr_sets, count_search)
        usage = RangeUsage(cidr_sets)
        self.gauges = usage.task
        self._cluster_cidr_checked = False
        super().__init__(
            Node,
            name="node-ipam-controller",
            event_source="cidrAllocator",
            watches=[
                Watch(Node, self._nodes_without_cidrs, when=lambda _, new: new is None),
                observing(Node, usage.note),
            ],
            indexes=[self._allocator.index],
            workers=30,
        )

    def _nodes_without_cidrs(self, _: Node, caches: Caches) -> Iterable[str]:
        return [node.key for node in self._allocator.waiting(caches[Node])]

    async def reconcile(self, node: Node, ctx: Context) -> None:
        nodes = ctx.caches[Node]
        # A CIDR cannot be taken back, so none is allocated while an existing node's CIDR suggests
        # that `--cluster-cidr` is wrong.
        out_of_range = [] if self._cluster_cidr_checked else self._allocator.out_of_range(nodes)
        self._cluster_cidr_checked = not out_of_range
        if node.spec.pod_cidrs or node.metadata.deletion_timestamp:
            return
        if out_of_range:
            name, theirs = out_of_range[0].name, ",".join(out_of_range[0].spec.pod_cidrs)
            _postpone(node, f"the node {name} has {theirs}, outside --cluster-cidr", ctx)
            return
        try:
            cidrs = [str(network) for network in self._allocator.reserve(node, nodes)]
        except NoCidrAvailable as error:
            _postpone(node, str(error), ctx)
            # The server may still refuse another node's write, which frees that node's block.
            if self._allocator.has_reservations:
                ctx.requeue_after(_RESERVED_RETRY_SECONDS)
            return
        # The UID keeps a delayed write from reaching a later node of the same name.
        patch = {"metadata": {"uid": node.uid}, "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs}}
        try:
            with unless_gone(node):
                await ctx.client.patch(Node, node.name, patch)
                ctx.log.info("assigned %s", ",".join(cidrs))
        except KubernetesError as error:
            self._allocator.note_failure(node, may_have_landed=error.outcome_unknown)
            if not error.outcome_unknown:
                record_status_change(node, "CIDRAssignmentFailed", ctx)
            raise


def _postpone(node: Node, why: str, ctx: Context) -> None:
    ctx.log.error("cannot assign a pod CIDR: %s", why)
    record_status_change(node, "CIDRNotAvailable", ctx)
    ctx.requeue_after(_RETRY_SECONDS)
