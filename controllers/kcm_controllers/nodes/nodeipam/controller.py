"""Writes a node's `podCIDRs`, once."""

from collections.abc import Iterable, Sequence

from kcm_controllers.nodes.nodeipam.ledger import Exhausted, Ledger
from kcm_controllers.nodes.nodeipam.pool import Pool
from kcm_controllers.nodes.status_events import report_status
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Caches, Watch

_RETRY_SECONDS = 60
_PROMISE_RETRY_SECONDS = 5


class NodeIPAMController(Controller[Node]):
    def __init__(self, pools: Sequence[Pool]) -> None:
        self._ledger = Ledger(pools)
        self._ranges_are_right = False
        super().__init__(
            Node,
            name="node-ipam-controller",
            event_source="cidrAllocator",
            watches=[Watch(Node, self._waiting, when=lambda _, new: new is None)],
            indexes=[self._ledger.index],
            workers=30,
        )

    def _waiting(self, _: Node, caches: Caches) -> Iterable[str]:
        return [node.key for node in self._ledger.waiting(caches[Node])]

    async def reconcile(self, node: Node, ctx: Context) -> None:
        nodes = ctx.caches[Node]
        # A CIDR cannot be taken back, so none is given out while the flags look mistaken.
        strays = [] if self._ranges_are_right else self._ledger.strays(nodes)
        self._ranges_are_right = not strays
        if node.spec.pod_cidrs or node.metadata.deletion_timestamp:
            return
        if strays:
            name, theirs = strays[0].name, ",".join(strays[0].spec.pod_cidrs)
            _postpone(node, f"the node {name} has {theirs}, outside --cluster-cidr", ctx)
            return
        try:
            cidrs = [str(network) for network in self._ledger.promise(node, nodes)]
        except Exhausted as error:
            _postpone(node, str(error), ctx)
            if self._ledger.has_promises:  # The server may yet refuse one, which frees its block.
                ctx.requeue_after(_PROMISE_RETRY_SECONDS)
            return
        # With the UID, a write that is held up cannot land on a later node of the same name.
        patch = {"metadata": {"uid": node.uid}, "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs}}
        try:
            await ctx.client.patch(Node, node.name, patch)
        except NotFound:
            return
        except KubernetesError as error:
            self._ledger.note_failure(node, may_have_landed=error.outcome_unknown)
            if not error.outcome_unknown:
                report_status(node, "CIDRAssignmentFailed", ctx)
            raise
        ctx.log.info("assigned %s", ",".join(cidrs))


def _postpone(node: Node, why: str, ctx: Context) -> None:
    ctx.log.error("cannot assign a pod CIDR: %s", why)
    report_status(node, "CIDRNotAvailable", ctx)
    ctx.requeue_after(_RETRY_SECONDS)
