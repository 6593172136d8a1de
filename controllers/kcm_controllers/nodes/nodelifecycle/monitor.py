"""The periodic look at all nodes, and the one step that is rate-limited: starting an eviction."""

import asyncio
from collections.abc import Sequence
from functools import partial

from kcm_controllers.nodes.nodelifecycle import marks
from kcm_controllers.nodes.nodelifecycle.controller import NAME
from kcm_controllers.nodes.nodelifecycle.health import LEASE_NAMESPACE, ClusterHealth
from kcm_controllers.nodes.nodelifecycle.silent_nodes import SILENT_NODES
from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node
from pyinformer.client import KubernetesError, NotFound, retry_on_conflict
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext


class NodeMonitor(BackgroundTask):
    """Surveys and taints take turns, so no taint is added on the strength of an overdue survey."""

    def __init__(self, health: ClusterHealth, period: float) -> None:
        super().__init__(name="node-monitor", reads=[Node, Lease])
        self._health = health
        self._period = period
        self._failed: set[str] = set()

    async def run(self, ctx: TaskContext) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            await self._survey(ctx)
            await self._give_up_needless_taints(ctx)
            next_survey = clock() + self._period
            while (now := clock()) < next_survey:
                line = min(self._health.lines.values(), key=lambda it: it.next_turn, default=None)
                if line is None or line.next_turn > now:
                    turn = min(line.next_turn, next_survey) if line else next_survey
                    await asyncio.sleep(max(turn - now, 0.001))
                elif await self._start_eviction(line.take(), ctx):
                    line.pause(clock())

    async def _survey(self, ctx: TaskContext) -> None:
        health, clock = self._health, asyncio.get_running_loop().time
        nodes, leases = ctx.caches[Node], ctx.caches[Lease]
        suspects, pacer = [], Pacer()
        for name in nodes.keys():  # noqa: SIM118 - A store is not iterable.
            if pacer.due():
                await pacer.pause()
            suspects += health.suspects([name], nodes, leases, clock())
        if suspects:
            if await _caches_catch_up(suspects, health.grace, ctx):
                for name in health.suspects(suspects, nodes, leases, clock()):
                    health.silent.add(name)
                    ctx.enqueue(SILENT_NODES, name)
            else:
                # What kept their heartbeats from kcm may have kept them from the server too.
                health.renew_graces(clock())
        was_down = health.all_down
        health.forget_all_but(nodes.keys())
        health.weigh_zones(clock())
        for name in health.inherited:
            ctx.enqueue(NAME, name)
        if health.all_down and not was_down:
            ctx.log.warning("no node is ready; evictions stop until one is")
            for node in filter(marks.is_evicting, nodes.list()):
                ctx.enqueue(NAME, node.key)
        elif was_down and not health.all_down:
            ctx.log.info("evictions resume")

    async def _start_eviction(self, name: str, ctx: TaskContext) -> bool:
        """Returns whether this used up the zone's turn, as a failure does: it may have landed."""
        try:
            async with ctx.attempt(name):
                return await retry_on_conflict(partial(_taint, name, ctx), attempts=3)
        except NotFound:
            return False
        except (KubernetesError, DecodeError) as error:
            ctx.log.warning("cannot taint the node %s: %s", name, error)
            self._failed.add(name)
        return True

    async def _give_up_needless_taints(self, ctx: TaskContext) -> None:
        """A node that has left its line gets no further turn, so its last attempt is made here."""
        for name in list(self._failed):
            if not any(name in line for line in self._health.lines.values()):
                async with ctx.attempt(name):
                    self._failed.remove(name)


async def _caches_catch_up(suspects: Sequence[str], patience: float, ctx: TaskContext) -> bool:
    """Whether the caches now hold every heartbeat of these nodes that the server had.

    The stock role may not read Leases, but the informers' own identity may list them.
    """
    name = suspects[0] if len(suspects) == 1 else None
    try:
        with ctx.informer(Lease) as leases, ctx.informer(Node) as nodes:
            async with asyncio.timeout(patience):
                await leases.catch_up(namespace=LEASE_NAMESPACE, name=name)
                await nodes.catch_up(name=name)
    except (KubernetesError, DecodeError, TimeoutError) as error:
        why = str(error) or "the caches lag behind the server"
        ctx.log.warning("cannot tell whether %d nodes are silent: %s", len(suspects), why)
        return False
    return True


async def _taint(name: str, ctx: TaskContext) -> bool:
    node = await ctx.client.get(Node, name)
    if marks.is_evicting(node) or not marks.can_evict(node):
        return False
    await ctx.client.replace(marks.marked(node, evicting=True, now=ctx.now()))
    ctx.log.info("the node %s is not ready, and is tainted NoExecute", name)
    return True
