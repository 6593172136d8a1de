"""Keeps a cloud route to each node's pod CIDRs, and sets `NetworkUnavailable` to match."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network

import anyio

from kcm_controllers.cloud.provider import Route, Routes
from kcm_controllers.common.cidrs import parse_cidr
from kcm_controllers.common.writes import unless_gone
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node, NodeCondition
from pyinformer.client import KubernetesError
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

Network = IPv4Network | IPv6Network

_MAX_CONCURRENT_CALLS = 200
_CONDITION = "NetworkUnavailable"


def routes_to(node: Node) -> list[Route]:
    return [Route(parse_cidr(cidr), node.name) for cidr in node.spec.pod_cidrs]


def stale(existing: Iterable[Route], wanted: set[Route], cluster: Sequence[Network]) -> list[Route]:
    """Returns the routes to delete. A route outside the cluster's CIDRs is left alone."""

    def is_ours(network: Network) -> bool:
        first, last = network.network_address, network.broadcast_address
        return any(first in cidr and last in cidr for cidr in cluster)

    return [route for route in existing if route not in wanted and is_ours(route.destination)]


class RouteController(BackgroundTask):
    def __init__(self, routes: Routes, cluster: Sequence[Network], period: float) -> None:
        super().__init__(name="route-controller", reads=[Node])
        self._routes = routes
        self._cluster = cluster
        self._period = period
        self._limit = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)

    async def run(self, ctx: TaskContext) -> None:
        changed = asyncio.Event()

        def updated(old: Node, new: Node) -> None:
            if old.spec.pod_cidrs != new.spec.pod_cidrs:
                changed.set()

        with ctx.informer(Node) as nodes:
            nodes.add_handler(
                on_add=lambda _: changed.set(), on_update=updated, on_delete=lambda _: changed.set()
            )
            while True:
                changed.clear()
                await self._attempt(ctx, "list the routes", lambda: self._sync(ctx))
                with anyio.move_on_after(self._period):
                    await changed.wait()

    async def _attempt(
        self, ctx: TaskContext, what: str, call: Callable[[], Awaitable[object]]
    ) -> Exception | None:
        """Logs and returns any exception, so that a faulty provider cannot stop the manager."""
        try:
            await call()
        except Exception as error:
            trace = None if isinstance(error, KubernetesError) else error
            ctx.log.error("cannot %s: %s", what, error, exc_info=trace)
            return error
        return None

    async def _sync(self, ctx: TaskContext) -> None:
        existing = set(await self._routes.list())
        pacer = Pacer()
        nodes = [
            (n, routes_to(n)) async for n in pacer.each(ctx.caches[Node].list()) if n.spec.pod_cidrs
        ]
        wanted = {route for _, routes in nodes for route in routes}
        # Deletions come first, since a range may have passed from one node to another.
        async with anyio.create_task_group() as group:
            for route in stale(existing, wanted, self._cluster):
                group.start_soon(self._change, ctx, "delete", self._routes.delete, route)
        async with anyio.create_task_group() as group:
            async for node, routes in pacer.each(nodes):
                missing = [route for route in routes if route not in existing]
                if missing or not _condition_matches(node, routed=True):
                    group.start_soon(self._create_routes, ctx, node, missing)

    async def _change(
        self, ctx: TaskContext, verb: str, call: Callable[[Route], Awaitable[None]], route: Route
    ) -> Exception | None:
        async with self._limit:
            what = f"{verb} the route to {route.destination}"
            return await self._attempt(ctx, what, lambda: call(route))

    async def _create_routes(self, ctx: TaskContext, node: Node, missing: list[Route]) -> None:
        routed = True
        for route in missing:
            if error := await self._change(ctx, "create", self._routes.create, route):
                routed = False
                message = (
                    f"Could not create route {route.destination} for node {node.name}: {error}"
                )
                ctx.event(node, "FailedToCreateRoute", message, warning=True)
        if not _condition_matches(node, routed):
            await self._attempt(
                ctx, f"update {node.name}", lambda: _set_condition(ctx, node, routed)
            )


def _condition_matches(node: Node, routed: bool) -> bool:
    condition = find_condition(node.status.conditions, _CONDITION)
    return condition is not None and condition.status == str(not routed)


async def _set_condition(ctx: TaskContext, node: Node, routed: bool) -> None:
    condition = NodeCondition(
        type=_CONDITION,
        status=str(not routed),
        reason="RouteCreated" if routed else "NoRouteCreated",
        message=f"RouteController {'created' if routed else 'failed to create'} a route",
        last_transition_time=ctx.now(),
        last_heartbeat_time=ctx.now(),
    )
    patch = {"metadata": {"uid": node.uid}, "status": {"conditions": [condition]}}
    with unless_gone(node):
        await ctx.client.patch(Node, node.name, patch, type="strategic", subresource="status")
