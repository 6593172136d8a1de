"""Keeps a cloud load balancer for each Service of type LoadBalancer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kcm_controllers.cloud.provider import CloudError, LoadBalancers
from kcm_controllers.common.live import list_live
from kcm_controllers.common.writes import unless_gone
from pyinformer import Context, Controller, Index, RetryAfter, Watch
from pyinformer.api import equivalent
from pyinformer.api.core.v1 import LoadBalancerStatus, Node, Service
from pyinformer.cache import Lister
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_BY_STATE, _BY_ADDRESS = "load-balancer-state", "load-balancer-address"
_STALE_CACHE_WAIT = 5


def wants_balancer(service: Service) -> bool:
    spec = service.spec
    if spec.type != "LoadBalancer" or spec.load_balancer_class is not None:
        return False
    return not service.metadata.deletion_timestamp


def is_backend(node: Node) -> bool:
    """Ignores the node's readiness, because a balancer has its own health checks."""
    return (
        not node.metadata.deletion_timestamp
        and node.metadata.labels.get(_EXCLUDED, "false") in _FALSE
        and all(taint.key != "ToBeDeletedByClusterAutoscaler" for taint in node.spec.taints)
    )


def _backend_fields(node: Node | None) -> tuple[object, ...]:
    """Returns the fields of a node whose change requires an update of the balancers."""
    if node is None or not is_backend(node):
        return ()
    return node.name, node.spec.provider_id, node.status.addresses


def _addresses(service: Service | None) -> set[str]:
    return (
        {each.ip for each in service.status.load_balancer.ingress if each.ip} if service else set()
    )


def _state(service: Service) -> list[str]:
    if not wants_balancer(service):
        return []
    return ["wanted"] if service.status.load_balancer.ingress else ["wanted", "pending"]


def _in_state(state: str, caches: Caches) -> list[str]:
    return [service.key for service in caches[Service].by_index(_BY_STATE, state)]


def _with_defaults(status: LoadBalancerStatus) -> LoadBalancerStatus:
    """Applies the server's defaults, or the status would never equal the stored one."""
    ingress = [e.replace(ip_mode=e.ip_mode or "VIP") if e.ip else e for e in status.ingress]
    return status.replace(ingress=ingress)


@dataclass(frozen=True)
class _TakenAddresses:
    services: Lister[Service]
    service: Service

    def __contains__(self, address: object, /) -> bool:
        holders = self.services.by_index(_BY_ADDRESS, str(address))
        return any(holder.uid != self.service.uid for holder in holders)


@dataclass
class _Balancer:
    service: Service
    backends: object = None
    status: LoadBalancerStatus | None = None
    """The provider's last result. It is None until `ensure` has succeeded."""

    def is_current_for(self, service: Service) -> bool:
        before = self.service.spec, self.service.metadata.annotations
        return self.status is not None and before == (service.spec, service.metadata.annotations)


class ServiceController(Controller[Service]):
    def __init__(self, provider: LoadBalancers) -> None:
        super().__init__(
            Service,
            name="service-controller",
            watches=[
                Watch(
                    Node,
                    lambda _, caches: _in_state("wanted", caches),
                    when=self._note_node,
                ),
                # An address that comes free may be what another Service is waiting for.
                Watch(
                    Service,
                    lambda _, caches: _in_state("pending", caches),
                    when=lambda old, new: _addresses(old) - _addresses(new),
                ),
            ],
            indexes=[Index(Service, _BY_STATE, _state), Index(Service, _BY_ADDRESS, _addresses)],
            workers=1,
            rate_limiter=ExponentialRateLimiter(5, 300),
        )
        self._provider = provider
        self._balancers: dict[str, _Balancer] = {}
        self._backends: tuple[Sequence[Node], object] | None = None

    def _note_node(self, old: Node | None, new: Node | None) -> bool:
        if has_changed := _backend_fields(old) != _backend_fields(new):
            self._backends = None
        return has_changed

    def _current_backends(self, caches: Caches) -> tuple[Sequence[Node], object]:
        """Returns the backend nodes and their `_backend_fields`, cached for all Services."""
        if self._backends is None:
            nodes = sorted(filter(is_backend, caches[Node].list()), key=lambda node: node.name)
            self._backends = tuple(nodes), list(map(_backend_fields, nodes))
        return self._backends

    async def deleted(self, key: str, ctx: Context) -> None:
        """Removes a balancer that outlived its Service because someone removed the finalizer."""
        if key in self._balancers:
            await self._remove(self._balancers[key].service, ctx)

    async def reconcile(self, service: Service, ctx: Context) -> None:
        known = self._balancers.get(service.key)
        try:
            if known and known.service.uid != service.uid:
                await self._remove(known.service, ctx)
            if wants_balancer(service):
                await self._ensure(service, ctx)
            elif self._needs_cleanup(service):
                await self._remove(service, ctx)
                await self._release(service, ctx)
        except CloudError as error:
            message = f"Error syncing load balancer: {error}"
            ctx.event(service, "SyncLoadBalancerFailed", message, warning=True)
            raise

    def _needs_cleanup(self, service: Service) -> bool:
        ours = FINALIZER in service.metadata.finalizers and not service.spec.load_balancer_class
        return ours or service.key in self._balancers

    async def _ensure(self, service: Service, ctx: Context) -> None:
        if FINALIZER not in service.metadata.finalizers:
            service = await _patch(service, ctx, {"finalizers": [FINALIZER]})
        (nodes, backends), known = (
            self._current_backends(ctx.caches),
            self._balancers.get(service.key),
        )
        if known and known.status is not None and known.is_current_for(service):
            status = known.status
            if known.backends is not backends and known.backends != backends:
                status = await self._call_provider(service, nodes, ctx)
                ctx.event(service, "UpdatedLoadBalancer", "Updated load balancer with new hosts")
        else:
            ctx.event(service, "EnsuringLoadBalancer", "Ensuring load balancer")
            status = await self._call_provider(service, nodes, ctx)
            ctx.event(service, "EnsuredLoadBalancer", "Ensured load balancer")
        self._balancers[service.key] = _Balancer(service, backends, status)
        await _write_status(service, status, ctx)

    async def _call_provider(
        self, service: Service, nodes: Sequence[Node], ctx: Context
    ) -> LoadBalancerStatus:
        if not nodes:
            message = "There are no available nodes for LoadBalancer"
            ctx.event(service, "UnAvailableLoadBalancer", message, warning=True)
        # A failed call may leave part of a balancer, so it is recorded for cleanup first.
        self._balancers[service.key] = _Balancer(service)
        taken = _TakenAddresses(ctx.caches[Service], service)
        # The provider gets each node's latest version.
        nodes = [ctx.caches[Node].get(node.name) or node for node in nodes]
        return _with_defaults(await self._provider.ensure(service, nodes, taken))

    async def _remove(self, service: Service, ctx: Context) -> None:
        # A balancer's address may be lost with it, so the cache's word is not enough.
        if (live := await list_live(ctx.client, service)) is not None and wants_balancer(live):
            raise RetryAfter(_STALE_CACHE_WAIT, "the server's Service still needs its balancer")
        ctx.event(service, "DeletingLoadBalancer", "Deleting load balancer")
        await self._provider.remove(service)
        self._balancers.pop(service.key, None)
        ctx.event(service, "DeletedLoadBalancer", "Deleted load balancer")

    async def _release(self, service: Service, ctx: Context) -> None:
        if not service.spec.load_balancer_class:
            with unless_gone(service):
                await _write_status(service, LoadBalancerStatus(), ctx)
                change = {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}
                await _patch(service, ctx, change)


async def _write_status(service: Service, status: LoadBalancerStatus, ctx: Context) -> None:
    if not equivalent(service.status.load_balancer, status):
        await _patch(service, ctx, {}, status={"loadBalancer": {"ingress": status.ingress or None}})


async def _patch(
    service: Service, ctx: Context, metadata: dict[str, Any], **sections: object
) -> Service:
    """Patches through the status subresource, which is all that the default role may write."""
    return await ctx.client.patch(
        Service,
        service.name,
        {"metadata": {"uid": service.uid, **metadata}, **sections},
        namespace=service.namespace,
        type="strategic",
        subresource="status",
    )
