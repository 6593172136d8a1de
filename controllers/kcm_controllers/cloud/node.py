"""Initializes new nodes from the provider's machines, and keeps their addresses current."""

from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address

from kcm_controllers.cloud.provider import CloudError, Machine, Machines
from kcm_controllers.common.live import list_live, retry_live
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Node, NodeAddress
from pyinformer.workqueue import ExponentialRateLimiter

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip"
_RESERVED_DOMAINS = (".kubernetes.io", ".k8s.io")


def _is_uninitialized(node: Node) -> bool:
    return any(taint.key == UNINITIALIZED for taint in node.spec.taints)


def _is_reserved(label: str) -> bool:
    domain, slash, _ = label.partition("/")
    return bool(slash) and f".{domain}".endswith(_RESERVED_DOMAINS)


def initialized(node: Node, machine: Machine) -> Node:
    """Returns the node with its provider ID and labels, and without the `uninitialized` taint.

    A machine's custom labels never replace the node's, and those in Kubernetes' domains are
    dropped.
    """
    labels = {key: value for key, value in machine.labels.items() if not _is_reserved(key)}
    labels |= node.metadata.labels
    for value, *keys in [
        (
            machine.instance_type,
            "node.kubernetes.io/instance-type",
            "beta.kubernetes.io/instance-type",
        ),
        (machine.zone, "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
        (
            machine.region,
            "topology.kubernetes.io/region",
            "failure-domain.beta.kubernetes.io/region",
        ),
    ]:
        labels |= dict.fromkeys(keys if value else (), value)
    spec = node.spec.replace(
        provider_id=node.spec.provider_id or machine.provider_id,
        taints=[taint for taint in node.spec.taints if taint.key != UNINITIALIZED],
    )
    return node.replace(metadata=node.metadata.replace(labels=labels), spec=spec)


def addresses_of(node: Node, machine: Machine) -> Sequence[NodeAddress]:
    """Returns the node's addresses.

    Those from `--node-ip` come first and replace their type's others.
    """
    if not machine.addresses:
        return node.status.addresses
    offered = list(machine.addresses)
    if not any(each.type == "Hostname" for each in offered):
        offered += [each for each in node.status.addresses if each.type == "Hostname"]
    chosen: list[NodeAddress] = []
    provided = list(filter(None, node.metadata.annotations.get(_PROVIDED_IP, "").split(",")))
    if len(provided) > 2:
        raise CloudError("the kubelet names more addresses than one for each family")
    for wanted in provided:
        if not (matching := [each for each in offered if _same_ip(each.address, wanted.strip())]):
            raise CloudError(f"the kubelet's address {wanted!r} is not one of its machine's")
        chosen += matching
    displaced = {each.type for each in chosen}
    return (*chosen, *(each for each in offered if each.type not in displaced))


def _same_ip(a: str, b: str) -> bool:
    try:
        return ip_address(a) == ip_address(b)
    except ValueError:
        return False


def _needs_sync(old: Node | None, new: Node | None) -> bool:
    """Passes only new or newly tainted nodes, so that heartbeats cause no calls to the cloud."""
    return new is not None and (
        old is None or (_is_uninitialized(new) and not _is_uninitialized(old))
    )


class CloudNodeController(Controller[Node]):
    def __init__(self, machines: Machines, refresh: float) -> None:
        super().__init__(
            Node,
            name="cloud-node-controller",
            when=_needs_sync,
            workers=1,
            rate_limiter=ExponentialRateLimiter(0.1, 60),
        )
        self._machines = machines
        self._refresh = refresh

    async def reconcile(self, node: Node, ctx: Context) -> None:
        ctx.requeue_after(self._refresh)
        is_new = _is_uninitialized(node)
        if not is_new and not node.spec.provider_id:
            return  # The node's kubelet does not use a cloud provider.
        if (machine := await self._machines.find(node)) is None:
            if is_new:
                raise CloudError("the cloud provider has no machine for it")
            return
        await retry_live(ctx.client, node, partial(_write, machine, ctx), list_live)


async def _write(machine: Machine, ctx: Context, node: Node) -> None:
    """Writes the addresses before it removes the taint, so that pods land on a reachable node."""
    if (addresses := addresses_of(node, machine)) != node.status.addresses:
        node = await ctx.set_status(node, node.status.replace(addresses=addresses))
    if _is_uninitialized(node):
        await ctx.client.replace(initialized(node, machine))
        ctx.event(node, "Synced", "Node synced successfully")
