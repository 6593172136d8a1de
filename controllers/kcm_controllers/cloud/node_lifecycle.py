"""Taints an unready node whose machine is shut down, and deletes one whose machine is gone."""

from functools import partial

from kcm_controllers.cloud.provider import Machines
from kcm_controllers.common.live import delete_if, list_live, retry_live
from kcm_controllers.common.nodes import is_ready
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
        if is_ready(node):
            await retry_live(ctx.client, node, partial(_untaint, ctx), list_live)
            return
        # A node without a provider ID was never matched to a machine, so finding none proves
        # nothing.
        if not node.spec.provider_id or node.metadata.deletion_timestamp:
            return
        ctx.requeue_after(self._period)
        if (machine := await self._machines.find(node)) is None:
            await self._delete(node, ctx)
        elif machine.shut_down:
            await retry_live(ctx.client, node, partial(_taint, ctx), list_live)

    async def _delete(self, node: Node, ctx: Context) -> None:
        def is_still_lost(live: Node) -> bool:
            return not is_ready(live) and live.spec.provider_id == node.spec.provider_id

        if await delete_if(ctx.client, node, is_still_lost, read=list_live):
            message = f"Deleting node {node.name} because it does not exist in the cloud provider"
            ctx.event(node, "DeletingNode", message)


async def _taint(ctx: Context, node: Node) -> None:
    if not is_ready(node) and all(taint.key != SHUTDOWN for taint in node.spec.taints):
        taints = [*node.spec.taints, Taint(key=SHUTDOWN, effect="NoSchedule")]
        await ctx.client.replace(node.replace(spec=node.spec.replace(taints=taints)))


async def _untaint(ctx: Context, node: Node) -> None:
    others = [taint for taint in node.spec.taints if taint.key != SHUTDOWN]
    if is_ready(node) and len(others) < len(node.spec.taints):
        await ctx.client.replace(node.replace(spec=node.spec.replace(taints=others)))
