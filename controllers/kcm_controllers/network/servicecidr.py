"""Marks ServiceCIDRs ready, and keeps a deleted one while a Service has an address from it."""

import asyncio
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.writes import unless_gone
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api import find_condition, set_condition
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.api.networking.v1 import IPAddress, ServiceCIDR, ServiceCIDRStatus
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Caches

_NAME = "service-cidr-controller"
_FINALIZER = "networking.k8s.io/service-cidr-finalizer"
_OF_SERVICES = {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
_DELETION_GRACE_SECONDS = 10
"""API servers get this long to see a deletion and stop allocating from the range."""

_Network = IPv4Network | IPv6Network
_TERMINATING = Index(
    ServiceCIDR, "terminating", lambda cidr: [True] if cidr.metadata.deletion_timestamp else []
)

_READY = Condition(type="Ready", status="True", message="Kubernetes Service CIDR is ready")
_IN_USE = Condition(
    type="Ready",
    status="False",
    reason="Terminating",
    message="There are still IPAddresses referencing the ServiceCIDR, "
    "please remove them or create a new ServiceCIDR",
)


def _networks(ranges: Iterable[ServiceCIDR]) -> list[_Network]:
    return [ip_network(cidr, strict=False) for each in ranges for cidr in each.spec.cidrs]


def _allocatable(address: IPv4Address | IPv6Address, networks: Iterable[_Network]) -> bool:
    return any(
        address in network
        and address != network.network_address
        and (network.version == 6 or address != network.broadcast_address)
        for network in networks
    )


def is_needed(
    deleted_cidr: ServiceCIDR, ranges: Iterable[ServiceCIDR], addresses: Iterable[IPAddress]
) -> bool:
    """Returns whether one of `addresses` is in `deleted_cidr` and in no other ServiceCIDR."""
    own = _networks([deleted_cidr])
    others = _networks(each for each in ranges if each.name != deleted_cidr.name)
    overlapping = [other for other in others if any(map(other.overlaps, own))]
    found = (ip_address(each.name) for each in addresses)
    return any(_allocatable(ip, own) and not _allocatable(ip, overlapping) for ip in found)


async def _is_needed(
    deleted_cidr: ServiceCIDR, ranges: Sequence[ServiceCIDR], addresses: Sequence[IPAddress]
) -> bool:
    of_services = (a for a in addresses if _OF_SERVICES.items() <= a.metadata.labels.items())
    return await decide(len(ranges) + len(addresses), is_needed, deleted_cidr, ranges, of_services)


def _terminating(caches: Caches) -> list[ServiceCIDR]:
    return caches[ServiceCIDR].by_index(_TERMINATING.name, True)


def _terminating_cidrs_with(address: IPAddress, caches: Caches) -> list[str]:
    return [
        each.key
        for each in _terminating(caches)
        if _allocatable(ip_address(address.name), _networks([each]))
    ]


class ServiceCidrController(Controller[ServiceCIDR]):
    def __init__(self) -> None:
        others = Watch(ServiceCIDR, lambda _, caches: [each.key for each in _terminating(caches)])
        watches = others, Watch(IPAddress, _terminating_cidrs_with)
        super().__init__(ServiceCIDR, name=_NAME, watches=watches, indexes=[_TERMINATING])
        # Two deleted ranges that cover the same address must not each count on the other.
        self._releasing = asyncio.Lock()

    async def reconcile(self, cidr: ServiceCIDR, ctx: Context) -> None:
        deleted, protected = (
            cidr.metadata.deletion_timestamp,
            _FINALIZER in cidr.metadata.finalizers,
        )
        with unless_gone(cidr):
            if deleted is None:
                if not protected:
                    await _patch_finalizers(cidr, "finalizers", ctx)
                await _set_condition(cidr, _READY, ctx)
            elif await _is_needed(
                cidr, ctx.caches[ServiceCIDR].list(), ctx.caches[IPAddress].list()
            ):
                await _set_condition(cidr, _IN_USE, ctx)
            elif (wait := _DELETION_GRACE_SECONDS - (ctx.now() - deleted).total_seconds()) > 0:
                ctx.requeue_after(wait)
            elif protected:
                async with self._releasing:
                    await _release(cidr, ctx)


async def _release(cidr: ServiceCIDR, ctx: Context) -> None:
    """Removes the finalizer, once lists from the server confirm that the range is unused."""
    ranges = await ctx.client.list(ServiceCIDR)
    is_deleted = any(each.uid == cidr.uid and each.metadata.deletion_timestamp for each in ranges)
    addresses = await ctx.client.list(IPAddress, selector=_OF_SERVICES)
    if not is_deleted or await _is_needed(cidr, ranges, addresses):
        ctx.requeue_after(_DELETION_GRACE_SECONDS)  # The caches are out of date.
    else:
        await _patch_finalizers(cidr, "$deleteFromPrimitiveList/finalizers", ctx)


async def _patch_finalizers(cidr: ServiceCIDR, directive: str, ctx: Context) -> None:
    patch = {"metadata": {"uid": cidr.uid, directive: [_FINALIZER]}}
    await ctx.client.patch(ServiceCIDR, cidr.name, patch, type="strategic")


async def _set_condition(cidr: ServiceCIDR, wanted: Condition, ctx: Context) -> None:
    found = find_condition(cidr.status.conditions, "Ready")
    current = found and (found.status, found.reason, found.message)
    if current == (wanted.status, wanted.reason, wanted.message):
        return
    status = ServiceCIDRStatus(
        conditions=set_condition([found] if found else [], wanted, ctx.now())
    )
    body = ServiceCIDR(metadata=ObjectMeta(name=cidr.name), status=status)
    try:
        await ctx.client.apply(body, field_manager=_NAME, force=True, subresource="status")
    except KubernetesError as error:
        if wanted is _READY and not isinstance(error, NotFound):
            message = "The ServiceCIDR Status can not be set to Ready=True"
            ctx.event(cidr, "KubernetesServiceCIDRError", message, warning=True)
        raise
