"""What a simulated kubelet reports of its node: the status, and the Lease."""

import asyncio
import ipaddress
import logging
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

import anyio

from pyinformer.api import Quantity, find_condition, owner_reference
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.core.v1 import Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Client, KubernetesError, NotFound
from pyinformer.runtime import Context, Controller

log = logging.getLogger("pyinformer.testing")

AGENT = "simulated-kubelet"
NODE_NETWORK = ipaddress.IPv4Network("127.18.0.0/16")
"""Nodes get their addresses from this range.

It is on loopback, since the API server connects to a node for logs and exec.
"""
_CAPACITY = {"cpu": Quantity(64), "memory": Quantity("256Gi"), "pods": Quantity(1000)}
# Heartbeats are sent concurrently, since thousands in a row would outlast the grace period.
_SENDERS = 16


def ready_status(address: str) -> NodeStatus:
    now = datetime.now(UTC)
    states = {"MemoryPressure": False, "DiskPressure": False, "PIDPressure": False, "Ready": True}
    return NodeStatus(
        capacity=_CAPACITY,
        allocatable=_CAPACITY,
        addresses=[NodeAddress(type="InternalIP", address=address)],
        conditions=[
            NodeCondition(
                type=kind, status=str(holds), last_heartbeat_time=now, last_transition_time=now
            )
            for kind, holds in states.items()
        ],
        node_info=NodeSystemInfo(kubelet_version="v1.34.0-simulated", operating_system="linux"),
    )


class NodeStatusController(Controller[Node]):
    """Reports a node as Ready again if it is switched on but has been marked Unknown."""

    def __init__(self, addresses: Mapping[str, str], off: Container[str]) -> None:
        super().__init__(Node, name="node-status")
        self._addresses = addresses
        self._off = off

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if node.name not in self._addresses or node.name in self._off:
            return
        ready = find_condition(node.status.conditions, "Ready")
        if ready and ready.reason == "NodeStatusUnknown":
            own = ready_status(self._addresses[node.name]).conditions
            others = [it for it in node.status.conditions if not find_condition(own, it.type)]
            with suppress(NotFound):
                await ctx.set_status(node, node.status.replace(conditions=[*others, *own]))


async def send_heartbeats(
    client: Client, nodes: Sequence[Node], off: Container[str], interval: float
) -> NoReturn:
    async def send(due: Iterator[Node]) -> None:
        for node in due:
            if node.name not in off:
                await _renew(client, node, interval)

    while True:
        due = iter(nodes)
        async with anyio.create_task_group() as group:
            for _ in nodes[:_SENDERS]:
                group.start_soon(send, due)
            await asyncio.sleep(interval)


async def _renew(client: Client, node: Node, interval: float) -> None:
    lease = Lease(
        metadata=ObjectMeta(
            name=node.name,
            namespace="kube-node-lease",
            owner_references=[owner_reference(node, controller=False)],
        ),
        spec=LeaseSpec(
            holder_identity=node.name,
            lease_duration_seconds=math.ceil(4 * interval),
            renew_time=datetime.now(UTC),
        ),
    )
    try:
        await client.apply(lease, field_manager=AGENT, force=True)
    except KubernetesError as error:
        log.debug("%s missed a heartbeat: %s", node.name, error)
