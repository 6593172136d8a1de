"""Nodes with simulated kubelets: real Node objects, and pods that run no container."""

import asyncio
import ipaddress
from collections.abc import Callable, Container
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Self

from pyinformer._async.task_host import TaskHost
from pyinformer.api import Selector
from pyinformer.api.core.v1 import (
    Node,
    Pod,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.selectors import SelectorLike
from pyinformer.client import Client, Conflict, NotFound, retry_on_conflict
from pyinformer.runtime import Context, Controller, Manager
from pyinformer.testing.kubelet.node_status import (
    AGENT,
    NODE_NETWORK,
    NodeStatusController,
    ready_status,
    send_heartbeats,
)
from pyinformer.testing.kubelet.pod_status import (
    PodBehaviour,
    seconds_to_next_change,
    status_at,
    stopped_status,
)

_NOT_READY = "node.kubernetes.io/not-ready"
_REMOVAL_SECONDS = 2
# Pod addresses only appear in objects. The local control plane never connects to one.
_POD_NETWORK = ipaddress.ip_network("100.64.0.0/10")


@dataclass
class _PodRecord:
    """When a kubelet first saw a pod and its deletion, and the address that it gave the pod."""

    uid: str
    at: float
    address: str
    deleted_at: float | None = None


class _Kubelets(Controller[Pod]):
    def __init__(
        self, addresses: dict[str, str], off: Container[str], choose: Callable[[Pod], PodBehaviour]
    ) -> None:
        super().__init__(Pod, name="kubelets", workers=10)
        self._addresses = addresses
        self._off = off
        self._choose = choose
        self._pod_addresses = map(str, _POD_NETWORK.hosts())
        self._seen: dict[str, _PodRecord] = {}
        self._missed: set[str] = set()

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.spec.node_name not in self._addresses:
            return
        if pod.spec.node_name in self._off:
            self._missed.add(pod.key)
            return
        clock, behaviour = asyncio.get_running_loop().time(), self._choose(pod)
        seen = self._seen.get(pod.key)
        if seen is None or seen.uid != pod.uid:
            seen = self._seen[pod.key] = _PodRecord(pod.uid, clock, next(self._pod_addresses))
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
        if not pod.metadata.deletion_grace_period_seconds:
            if pod.metadata.finalizers:
                return
            # The server deletes a pod in two writes. If it was stopped between them, the pod stays,
            # so the kubelet deletes it again after a short wait.
            if waited < _REMOVAL_SECONDS:
                ctx.requeue_after(_REMOVAL_SECONDS - waited)
                return
        with suppress(Conflict):  # A new pod has taken the name.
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
        self,
        client: Client,
        count: int = 3,
        *,
        prefix: str = "node",
        lift_taint: bool = True,
        heartbeat_interval: float = 10,
    ) -> None:
        if not 0 <= count < NODE_NETWORK.num_addresses - 1:
            raise ValueError(f"the count must be from 0 to {NODE_NETWORK.num_addresses - 2}")
        if not 0 < heartbeat_interval <= 3600:
            raise ValueError("heartbeat_interval must be above 0 and at most 3600 seconds")
        self.names = tuple(f"{prefix}-{number}" for number in range(1, count + 1))
        self._client = client
        self._lift_taint = lift_taint
        self._addresses = dict(zip(self.names, map(str, NODE_NETWORK.hosts()), strict=False))
        self.rules: list[tuple[Callable[[Pod], bool], PodBehaviour]] = []
        """Internal: how the pods that match are to behave."""
        self._heartbeat_interval = heartbeat_interval
        self._off: set[str] = set()
        self._node_status = NodeStatusController(self._addresses, self._off)
        self._kubelets = _Kubelets(self._addresses, self._off, self._behaviour_of)
        self._manager = Manager(AGENT, shutdown_timeout=1)
        self._manager.add(self._kubelets)
        self._manager.add(self._node_status)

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

        self.rules.append((matches, behaviour))
        for key in self._kubelets._seen:
            self._manager.enqueue(self._kubelets.name, key)

    def switch_off(self, name: str) -> None:
        """The node goes silent: it sends no heartbeats, and its pods neither start nor stop."""
        self._off.add(self._checked(name))

    def switch_on(self, name: str) -> None:
        """The node reports Ready again, and catches up with what has happened to its pods."""
        self._off.discard(self._checked(name))
        self._manager.enqueue(self._node_status.name, name)
        while self._kubelets._missed:
            self._manager.enqueue(self._kubelets.name, self._kubelets._missed.pop())

    def _checked(self, name: str) -> str:
        if name not in self._addresses:
            raise ValueError(f"{name!r} is not one of these simulated nodes")
        return name

    def _behaviour_of(self, pod: Pod) -> PodBehaviour:
        return next((b for matches, b in reversed(self.rules) if matches(pod)), PodBehaviour())

    async def __aenter__(self) -> Self:
        client = self._client.derive(user_agent=AGENT)
        nodes = [await self._register(client, name) for name in self.names]
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._manager.running(client))
            host = await stack.enter_async_context(TaskHost("the simulated nodes"))
            host.spawn(
                lambda: send_heartbeats(client, nodes, self._off, self._heartbeat_interval),
                "the nodes' heartbeats",
            )
            await self._manager.wait_for_sync(60)
            self._running = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """The Node objects stay, as they do when real machines are switched off."""
        await self._running.aclose()

    async def _register(self, client: Client, name: str) -> Node:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        await client.apply(Node(metadata=ObjectMeta(name=name, labels=labels)), field_manager=AGENT)

        async def report_ready() -> Node:
            node = await client.get(Node, name)
            status = ready_status(self._addresses[name])
            node = await client.replace(node.replace(status=status), subresource="status")
            if not self._lift_taint:
                return node
            taints = [taint for taint in node.spec.taints if taint.key != _NOT_READY]
            return await client.replace(node.replace(spec=node.spec.replace(taints=taints)))

        return await retry_on_conflict(report_ready)
