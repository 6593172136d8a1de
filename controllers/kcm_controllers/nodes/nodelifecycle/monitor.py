"""Checks all nodes' heartbeats periodically, and adds NoExecute taints at each zone's rate."""

import asyncio
from collections.abc import Sequence
from functools import partial

from kcm_controllers.nodes.nodelifecycle import node_state
from kcm_controllers.nodes.nodelifecycle.controllers import NAME, SILENT_NODES
from kcm_controllers.nodes.nodelifecycle.health import LEASE_NAMESPACE, ClusterHealth, zone_of
from kcm_controllers.nodes.nodelifecycle.metrics import evictions_in
from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node
from pyinformer.client import KubernetesError, NotFound, retry_on_conflict
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext


class NodeMonitor(BackgroundTask):
    """One loop both checks and taints, so no taint is added once the next check is due."""

    def __init__(self, health: ClusterHealth, period: float) -> None:
        super().__init__(name="node-monitor", reads=[Node, Lease])
        self._health = health
        self._period = period
        self._failed: set[str] = set()

    async def run(self, ctx: TaskContext) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            await self._check_nodes(ctx)
            await self._clear_obsolete_failures(ctx)
            next_check = clock() + self._period
            while (now := clock()) < next_check:
                queue = min(self._health.queues.values(), key=lambda it: it.next_due, default=None)
                if queue is None or queue.next_due > now:
                    wake_at = min(queue.next_due, next_check) if queue else next_check
                    await asyncio.sleep(max(wake_at - now, 0.001))
                elif await self._start_eviction(queue.take(), ctx):
                    queue.pause(clock())

    async def _check_nodes(self, ctx: TaskContext) -> None:
        health, clock = self._health, asyncio.get_running_loop().time
        nodes, leases = ctx.caches[Node], ctx.caches[Lease]
        overdue, pacer = [], Pacer()
        for name in nodes.keys():  # noqa: SIM118 - A store is not iterable.
            if pacer.due():
                await pacer.pause()
            overdue += health.overdue([name], nodes, leases, clock())
        if overdue:
            if await _caches_catch_up(overdue, health.grace, ctx):
                for name in health.overdue(overdue, nodes, leases, clock()):
                    health.silent.add(name)
                    ctx.enqueue(SILENT_NODES, name)
            else:
                # Whatever kept the heartbeats from kcm may have kept them from the server too.
                health.restart_grace_periods(clock())
        was_down = health.all_down
        health.forget_all_but(nodes.keys())
        known_zones = set(health.queues)
        health.update_zones(clock())
        for zone in health.queues.keys() - known_zones:
            evictions_in(zone).inc(0)  # A rate misses the first eviction of a series that is new.
        for name in health.inherited:
            ctx.enqueue(NAME, name)
        if health.all_down and not was_down:
            ctx.log.warning("no node is ready; evictions stop until one is")
            for node in filter(node_state.has_no_execute_taint, nodes.list()):
                ctx.enqueue(NAME, node.key)
        elif was_down and not health.all_down:
            ctx.log.info("evictions resume")

    async def _start_eviction(self, name: str, ctx: TaskContext) -> bool:
        """Taints the node, and returns whether that counts against the zone's rate.

        A failed write counts, because it may have been applied.
        """
        try:
            async with ctx.attempt(name):
                return await retry_on_conflict(partial(_taint, name, ctx), attempts=3)
        except NotFound:
            return False
        except (KubernetesError, DecodeError) as error:
            ctx.log.warning("cannot taint the node %s: %s", name, error)
            self._failed.add(name)
        return True

    async def _clear_obsolete_failures(self, ctx: TaskContext) -> None:
        """Ends the failed attempt of each node that left its queue, since no retry will end it."""
        for name in list(self._failed):
            if not any(name in queue for queue in self._health.queues.values()):
                async with ctx.attempt(name):
                    self._failed.remove(name)


async def _caches_catch_up(overdue: Sequence[str], timeout: float, ctx: TaskContext) -> bool:
    """Waits until the caches hold these nodes' latest heartbeats, and returns whether they do.

    The controller's default role may not read Leases, but the informers' identity may list them.
    """
    name = overdue[0] if len(overdue) == 1 else None
    try:
        with ctx.informer(Lease) as leases, ctx.informer(Node) as nodes:
            async with asyncio.timeout(timeout):
                await leases.catch_up(namespace=LEASE_NAMESPACE, name=name)
                await nodes.catch_up(name=name)
    except (KubernetesError, DecodeError, TimeoutError) as error:
        why = str(error) or "the caches lag behind the server"
        ctx.log.warning("cannot tell whether %d nodes are silent: %s", len(overdue), why)
        return False
    return True


async def _taint(name: str, ctx: TaskContext) -> bool:
    node = await ctx.client.get(Node, name)
    if node_state.has_no_execute_taint(node) or not node_state.is_unready(node):
        return False
    await ctx.client.replace(node_state.with_taints_and_labels(node, evicting=True, now=ctx.now()))
    evictions_in(zone_of(node.metadata.labels)).inc()
    ctx.log.info("the node %s is not ready, and is tainted NoExecute", name)
    return True
