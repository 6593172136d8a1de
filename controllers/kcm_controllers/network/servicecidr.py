"""Marks ServiceCIDRs ready, and keeps a deleted one while a Service has an address from it."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from pyinformer import Context, Controller, Watch
from pyinformer.api import find_condition, set_condition
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.api.networking.v1 import IPAddress, ServiceCIDR, ServiceCIDRStatus
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Caches

_NAME = "service-cidr-controller"
_FINALIZER = "networking.k8s.io/service-cidr-finalizer"
_OF_SERVICES = {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
_GRACE = 10
"""Seconds for every API server to learn of a deletion, and stop allocating from the range."""

_READY = Condition(type="Ready", status="True", message="Kubernetes Service CIDR is ready")
_IN_USE = Condition(
    type="Ready",
    status="False",
    reason="Terminating",
    message="There are still IPAddresses referencing the ServiceCIDR, "
    "please remove them or create a new ServiceCIDR",
)


def _networks(ranges: Iterable[ServiceCIDR]) -> list[IPv4Network | IPv6Network]:
    return [ip_network(cidr, strict=False) for each in ranges for cidr in each.spec.cidrs]


def _allocatable(name: str, networks: Iterable[IPv4Network | IPv6Network]) -> bool:
    address = ip_address(name)
    return any(
        address in network
        and address != network.network_address
        and (network.version == 6 or address != network.broadcast_address)
        for network in networks
    )


def is_needed(
    doomed: ServiceCIDR, ranges: Iterable[ServiceCIDR], addresses: Iterable[IPAddress]
) -> bool:
    """Whether one of `addresses` is in `doomed`, and in no range that is going to stay."""
    own = _networks([doomed])
    staying = _networks(each for each in ranges if not each.metadata.deletion_timestamp)
    return any(_allocatable(a.name, own) and not _allocatable(a.name, staying) for a in addresses)


def _terminating(caches: Caches) -> list[ServiceCIDR]:
    return [each for each in caches[ServiceCIDR].list() if each.metadata.deletion_timestamp]


def _held_by(address: IPAddress, caches: Caches) -> list[str]:
    return [e.key for e in _terminating(caches) if _allocatable(address.name, _networks([e]))]


class ServiceCidrController(Controller[ServiceCIDR]):
    def __init__(self) -> None:
        others = Watch(ServiceCIDR, lambda _, caches: [each.key for each in _terminating(caches)])
        super().__init__(ServiceCIDR, name=_NAME, watches=[others, Watch(IPAddress, _held_by)])

    async def reconcile(self, cidr: ServiceCIDR, ctx: Context) -> None:
        deleted, protected = (
            cidr.metadata.deletion_timestamp,
            _FINALIZER in cidr.metadata.finalizers,
        )
        with suppress(NotFound):
            if deleted is None:
                if not protected:
                    await _patch_finalizers(cidr, "finalizers", ctx)
                await _report(cidr, _READY, ctx)
            elif is_needed(
                cidr,
                ctx.caches[ServiceCIDR].list(),
                ctx.caches[IPAddress].list(selector=_OF_SERVICES),
            ):
                await _report(cidr, _IN_USE, ctx)
            elif (wait := _GRACE - (ctx.now() - deleted).total_seconds()) > 0:
                ctx.requeue_after(wait)
            elif protected:
                await _release(cidr, ctx)


async def _release(cidr: ServiceCIDR, ctx: Context) -> None:
    ranges = await ctx.client.list(ServiceCIDR)
    if is_needed(cidr, ranges, await ctx.client.list(IPAddress, selector=_OF_SERVICES)):
        ctx.requeue_after(_GRACE)  # The caches are behind.
    else:
        await _patch_finalizers(cidr, "$deleteFromPrimitiveList/finalizers", ctx)


async def _patch_finalizers(cidr: ServiceCIDR, directive: str, ctx: Context) -> None:
    patch = {"metadata": {"uid": cidr.uid, directive: [_FINALIZER]}}
    await ctx.client.patch(ServiceCIDR, cidr.name, patch, type="strategic")


async def _report(cidr: ServiceCIDR, wanted: Condition, ctx: Context) -> None:
    found = find_condition(cidr.status.conditions, "Ready")
    said = found and (found.status, found.reason, found.message)
    if said == (wanted.status, wanted.reason, wanted.message):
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
