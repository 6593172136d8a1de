"""Nodes with simulated kubelets: real Node objects, and pods that run no container."""

import asyncio
import ipaddress
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn, Self

from pyinformer.api import Quantity, Selector, owner_reference
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.core.v1 import (
    Node,
    NodeAddress,
    NodeCondition,
    NodeStatus,
    NodeSystemInfo,
    Pod,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache.tasks import TaskHost
from pyinformer.client import Client, Conflict, KubernetesError, NotFound, retry_on_conflict
from pyinformer.runtime import Context, Controller, Manager
from pyinformer.testing.pod_lifecycle import (
    PodBehaviour,
    seconds_to_next_change,
    status_at,
    stopped_status,
)

log = logging.getLogger("pyinformer.testing")

_AGENT = "simulated-kubelet"
_NOT_READY = "node.kubernetes.io/not-ready"
_HEARTBEAT_SECONDS = 10
_CAPACITY = {"cpu": Quantity(64), "memory": Quantity("256Gi"), "pods": Quantity(1000)}
# These only ever appear in objects; nothing connects to them.
_NODE_NETWORK = ipaddress.ip_network("198.18.0.0/16")
_POD_NETWORK = ipaddress.ip_network("100.64.0.0/10")


@dataclass
class _Seen:
    uid: str
    at: float
    address: str
    deleted_at: float | None = None


class _Kubelets(Controller[Pod]):
    def __init__(self, addresses: dict[str, str], choose: Callable[[Pod], PodBehaviour]) -> None:
        super().__init__(Pod, name="kubelets", workers=10)
        self._addresses = addresses
        self._choose = choose
        self._pod_addresses = map(str, _POD_NETWORK.hosts())
        self._seen: dict[str, _Seen] = {}

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.spec.node_name not in self._addresses:
            return
        clock, behaviour = asyncio.get_running_loop().time(), self._choose(pod)
        seen = self._seen.get(pod.key)
        if seen is None or seen.uid != pod.uid:
            seen = self._seen[pod.key] = _Seen(pod.uid, clock, next(self._pod_addresses))
        with suppress(NotFound):
            if pod.metadata.deletion_timestamp:
                seen.deleted_at = clock if seen.deleted_at is None else seen.deleted_at
                await self._stop(pod, behaviour, clock - seen.deleted_at, ctx)
            elif pod.status.phase not in ("Succeeded", "Failed"):
                addresses, age = (
                    (self._addresses[pod.spec.node_name], seen.address),
                    clock - seen.at,
                )
                await ctx.set_status(pod, status_at(pod, behaviour, age, addresses, ctx.now()))
                if (delay := seconds_to_next_change(behaviour, age)) is not None:
                    ctx.requeue_after(delay)

    async def _stop(self, pod: Pod, behaviour: PodBehaviour, waited: float, ctx: Context) -> None:
        if behaviour.stop_after is None:
            return
        if waited < behaviour.stop_after:
            ctx.requeue_after(behaviour.stop_after - waited)
            return
        if pod.metadata.finalizers and pod.status.phase not in ("Succeeded", "Failed"):
            # The pod stays for whoever set the finalizer, who needs to see that it has ended.
            await ctx.set_status(pod, stopped_status(pod, ctx.now()))
        if pod.metadata.deletion_grace_period_seconds:
            with suppress(Conflict):  # The name has gone to another pod.
                await ctx.client.delete(
                    Pod, pod.name, namespace=pod.namespace, uid=pod.uid, grace_period_seconds=0
                )

    async def deleted(self, key: str, ctx: Context) -> None:
        self._seen.pop(key, None)


class SimulatedNodes:
    """Ready nodes named `<prefix>-1` and up, for an `async with` block.

    Pods that are bound to them start and get ready at once, unless `behave` says otherwise. A new
    node is tainted until a node lifecycle controller has seen it; `lift_taint` stands in for that.
    """

    def __init__(
        self, client: Client, count: int = 3, *, prefix: str = "node", lift_taint: bool = True
    ) -> None:
        if not 0 <= count < _NODE_NETWORK.num_addresses - 1:
            raise ValueError(f"the count must be from 0 to {_NODE_NETWORK.num_addresses - 2}")
        self.names = tuple(f"{prefix}-{number}" for number in range(1, count + 1))
        self._client = client
        self._lift_taint = lift_taint
        self._addresses = dict(zip(self.names, map(str, _NODE_NETWORK.hosts()), strict=False))
        self._rules: list[tuple[Callable[[Pod], bool], PodBehaviour]] = []
        self._kubelets = _Kubelets(self._addresses, self._behaviour_of)
        self._manager = Manager(_AGENT, shutdown_timeout=1)
        self._manager.add(self._kubelets)

    def behave(
        self,
        behaviour: PodBehaviour,
        *,
        namespace: str | None = None,
        name: str | None = None,
        image: str | None = None,
        selector: SelectorLike = "",
    ) -> None:
        """Give `behaviour` to the pods that match all that is given, now and in future.

        The latest call that matches a pod holds. A pod that has finished stays finished.
        """
        labels = Selector(selector)

        def matches(pod: Pod) -> bool:
            return (
                namespace in (None, pod.namespace)
                and name in (None, pod.name)
                and image in (None, *(container.image for container in pod.spec.containers))
                and labels.matches(pod.metadata.labels)
            )

        self._rules.append((matches, behaviour))
        for key in self._kubelets._seen:
            self._manager.enqueue(self._kubelets.name, key)

    def _behaviour_of(self, pod: Pod) -> PodBehaviour:
        return next((b for matches, b in reversed(self._rules) if matches(pod)), PodBehaviour())

    async def __aenter__(self) -> Self:
        client = self._client.derive(user_agent=_AGENT)
        nodes = [await self._register(client, name) for name in self.names]
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._manager.running(client))
            host = await stack.enter_async_context(TaskHost("the simulated nodes"))
            host.spawn(lambda: _send_heartbeats(client, nodes), "the nodes' heartbeats")
            await self._manager.wait_for_sync(60)
            self._running = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """The Node objects stay, as those of machines that were switched off."""
        await self._running.aclose()

    async def _register(self, client: Client, name: str) -> Node:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        await client.apply(
            Node(metadata=ObjectMeta(name=name, labels=labels)), field_manager=_AGENT
        )

        async def report_ready() -> Node:
            node = await client.get(Node, name)
            status = _ready_status(name, self._addresses[name])
            node = await client.replace(node.replace(status=status), subresource="status")
            if not self._lift_taint:
                return node
            taints = [taint for taint in node.spec.taints if taint.key != _NOT_READY]
            return await client.replace(node.replace(spec=node.spec.replace(taints=taints)))

        return await retry_on_conflict(report_ready)


def _ready_status(name: str, address: str) -> NodeStatus:
    now = datetime.now(UTC)
    states = {"MemoryPressure": False, "DiskPressure": False, "PIDPressure": False, "Ready": True}
    return NodeStatus(
        capacity=_CAPACITY,
        allocatable=_CAPACITY,
        addresses=[
            NodeAddress(type="InternalIP", address=address),
            NodeAddress(type="Hostname", address=name),
        ],
        conditions=[
            NodeCondition(
                type=kind, status=str(holds), last_heartbeat_time=now, last_transition_time=now
            )
            for kind, holds in states.items()
        ],
        node_info=NodeSystemInfo(kubelet_version="v1.34.0-simulated", operating_system="linux"),
    )


async def _send_heartbeats(client: Client, nodes: list[Node]) -> NoReturn:
    while True:
        for node in nodes:
            lease = Lease(
                metadata=ObjectMeta(
                    name=node.name,
                    namespace="kube-node-lease",
                    owner_references=[owner_reference(node, controller=False)],
                ),
                spec=LeaseSpec(
                    holder_identity=node.name,
                    lease_duration_seconds=4 * _HEARTBEAT_SECONDS,
                    renew_time=datetime.now(UTC),
                ),
            )
            try:
                await client.apply(lease, field_manager=_AGENT, force=True)
            except KubernetesError as error:
                log.debug("%s missed a heartbeat: %s", node.name, error)
        await asyncio.sleep(_HEARTBEAT_SECONDS)
