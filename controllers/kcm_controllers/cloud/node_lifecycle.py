"""Taints an unready node whose machine is shut down, and deletes one whose machine is gone."""

from kcm_controllers.cloud.provider import Machines
from kcm_controllers.common.nodes import is_ready
from kcm_controllers.common.writes import delete_as_read
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node, Taint

SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"


def _needs_sync(old: Node | None, new: Node | None) -> bool:
    return new is not None and (
        old is None or is_ready(old) != is_ready(new) or old.spec != new.spec
    )


class CloudNodeLifecycleController(Controller[Node]):
    def __init__(self, machines: Machines, period: float) -> None:
        super().__init__(Node, name="cloud-node-lifecycle-controller", when=_needs_sync)
        self._machines = machines
        self._period = period

    async def reconcile(self, node: Node, ctx: Context) -> None:
        others = [taint for taint in node.spec.taints if taint.key != SHUTDOWN]
        is_tainted = len(others) < len(node.spec.taints)
        if is_ready(node):
            if is_tainted:
                await ctx.client.replace(node.replace(spec=node.spec.replace(taints=others)))
            return
        # A node without a provider ID was never matched to a machine, so finding none proves
        # nothing.
        if not node.spec.provider_id or node.metadata.deletion_timestamp:
            return
        ctx.requeue_after(self._period)
        if (machine := await self._machines.find(node)) is None:
            await self._delete(node, ctx)
        elif machine.shut_down and not is_tainted:
            taints = [*others, Taint(key=SHUTDOWN, effect="NoSchedule")]
            await ctx.client.replace(node.replace(spec=node.spec.replace(taints=taints)))

    async def _delete(self, node: Node, ctx: Context) -> None:
        # The resourceVersion precondition protects a node that has become ready since it was
        # cached.
        if await delete_as_read(ctx.client, node):
            message = f"Deleting node {node.name} because it does not exist in the cloud provider"
            ctx.event(node, "DeletingNode", message)
