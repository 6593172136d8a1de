"""Checks all nodes' heartbeats periodically, and adds NoExecute taints at each zone's rate."""

import asyncio
from collections.abc import Sequence
from functools import partial
from time import perf_counter

import anyio

from kcm_controllers.common.live import get_named
from kcm_controllers.nodes.nodelifecycle import metrics, node_state
from kcm_controllers.nodes.nodelifecycle.controllers import NAME, SILENT_NODES, patch_taints
from kcm_controllers.nodes.nodelifecycle.health import (
    LEASE_NAMESPACE,
    ClusterHealth,
    TaintQueue,
    zone_of,
)
from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node
from pyinformer.client import KubernetesError, retry_on_conflict
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

_MIN_LIST_INTERVAL = 1


class NodeMonitor(BackgroundTask):
    """One loop both checks and starts taints, so none is started once the next check is due.

    A zone has one taint under way at a time. Neither the checks nor other zones wait for it.
    """

    def __init__(self, health: ClusterHealth, period: float) -> None:
        super().__init__(name="node-monitor", reads=[Node, Lease])
        self._health = health
        self._period = period
        self._failed: set[str] = set()
        self._busy: set[TaintQueue] = set()
        self._turn_ended = asyncio.Event()

    async def run(self, ctx: TaskContext) -> None:
        clock = asyncio.get_running_loop().time
        async with anyio.create_task_group() as turns:
            while True:
                with metrics.ALL_CHECKS.time():
                    await self._check_nodes(ctx)
                await self._clear_obsolete_failures(ctx)
                next_check = clock() + self._period
                while queue := await self._next_due(next_check):
                    self._busy.add(queue)
                    turns.start_soon(self._take_turn, queue, queue.take(), ctx)

    async def _next_due(self, deadline: float) -> TaintQueue | None:
        """Waits for a queue whose next node may be tainted, and returns None at `deadline`."""
        while (now := asyncio.get_running_loop().time()) < deadline:
            idle = (each for each in self._health.queues.values() if each not in self._busy)
            queue = min(idle, key=lambda each: each.next_due, default=None)
            if queue is not None and queue.next_due <= now:
                return queue
            wake_at = min(queue.next_due, deadline) if queue else deadline
            self._turn_ended.clear()
            with anyio.move_on_after(max(wake_at - now, 0.001)):
                await self._turn_ended.wait()
        return None

    async def _take_turn(self, queue: TaintQueue, name: str, ctx: TaskContext) -> None:
        if await self._start_eviction(name, ctx):
            queue.pause(asyncio.get_running_loop().time())
        self._busy.remove(queue)
        self._turn_ended.set()

    async def _check_nodes(self, ctx: TaskContext) -> None:
        health, clock = self._health, asyncio.get_running_loop().time
        nodes, leases = ctx.caches[Node], ctx.caches[Lease]
        overdue, pacer = [], Pacer()
        for name in nodes.keys():  # noqa: SIM118 - A store is not iterable.
            if pacer.due():
                await pacer.pause()
            started = perf_counter()
            overdue += health.overdue([name], nodes, leases, clock())
            metrics.ONE_CHECK.observe(perf_counter() - started)
        if overdue:
            if await self._learn_heartbeats(overdue, ctx):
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
        for zone in known_zones.union(health.zone_sizes):
            metrics.show_zone(zone, *health.zone_sizes.get(zone, (0, 0)))
        for name in health.inherited:
            ctx.enqueue(NAME, name)
        if health.all_down and not was_down:
            ctx.log.warning("no node is ready; evictions stop until one is")
            for node in filter(node_state.has_no_execute_taint, nodes.list()):
                ctx.enqueue(NAME, node.key)
        elif was_down and not health.all_down:
            ctx.log.info("evictions resume")

    async def _learn_heartbeats(self, overdue: Sequence[str], ctx: TaskContext) -> bool:
        """Asks the server for these nodes' latest heartbeats, and returns whether that worked.

        A request may hang, so another attempt starts each period, and the first to end decides.
        """
        problem: str | None = "the cache of Leases lags behind the server"

        async def attempt() -> None:
            nonlocal problem
            try:
                await self._ask_server(overdue, ctx)
                problem = None
            except (KubernetesError, DecodeError) as error:
                problem = str(error)
            attempts.cancel_scope.cancel()

        with anyio.move_on_after(max(self._health.grace, _MIN_LIST_INTERVAL)):
            async with anyio.create_task_group() as attempts:
                while True:
                    attempts.start_soon(attempt)
                    await asyncio.sleep(max(self._period, _MIN_LIST_INTERVAL))
        if problem is not None:
            ctx.log.warning("cannot tell whether %d nodes are silent: %s", len(overdue), problem)
        return problem is None

    async def _ask_server(self, overdue: Sequence[str], ctx: TaskContext) -> None:
        # The controller's default role may not read Leases, but the informers' identity may.
        with ctx.informer(Lease) as leases:
            name = overdue[0] if len(overdue) == 1 else None
            await leases.catch_up(namespace=LEASE_NAMESPACE, name=name)
        # A node without a Lease has its only heartbeat in its status, and the Node watch may lag.
        if others := {n for n in overdue if f"{LEASE_NAMESPACE}/{n}" not in ctx.caches[Lease]}:
            only = {"metadata.name": min(others)} if len(others) == 1 else {}
            async for page in ctx.client.pages(Node, field_selector=only):
                async for node in Pacer().each(each for each in page if each.name in others):
                    self._health.observe_live(node, asyncio.get_running_loop().time())

    async def _start_eviction(self, name: str, ctx: TaskContext) -> bool:
        """Taints the node, and returns whether that counts against the zone's rate.

        A failed write counts, because it may have been applied.
        """
        try:
            async with ctx.attempt(name):
                return await retry_on_conflict(partial(_taint, name, ctx), attempts=3)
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


async def _taint(name: str, ctx: TaskContext) -> bool:
    node = await get_named(ctx.client, Node, name)
    if node is None or node_state.has_no_execute_taint(node) or not node_state.is_unready(node):
        return False
    taints = node_state.corrected_taints(node, evicting=True, now=ctx.now())
    assert taints is not None, "it lacks the NoExecute taint"
    await patch_taints(ctx.client, node, taints)
    metrics.count_eviction(zone_of(node.metadata.labels))
    ctx.log.info("the node %s is not ready, and is tainted NoExecute", name)
    return True
