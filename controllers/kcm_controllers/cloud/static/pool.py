"""Allocates load-balancer addresses from a configured pool."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_address
from itertools import chain

from kcm_controllers.cloud.provider import CloudError
from kcm_controllers.cloud.static.config import Address, Span
from pyinformer.api.core.v1 import LoadBalancerIngress, LoadBalancerStatus, Node, Service
from pyinformer.runtime import Pacer


class AddressPool:
    """The Services' statuses record who has which address, so a restart reassigns none.

    An address is also reserved in memory, to cover the time until the cache shows the new status.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = spans
        self._reserved: dict[str, list[Address]] = {}

    async def ensure(
        self, service: Service, nodes: Sequence[Node], taken: Container[str]
    ) -> LoadBalancerStatus:
        others = {a for uid, held in self._reserved.items() if uid != service.uid for a in held}

        def is_free(address: Address) -> bool:
            in_pool = any(address in span for span in self._spans)
            return in_pool and address not in others and str(address) not in taken

        requested = _requested(service)
        if requested and not is_free(requested):
            raise CloudError(f"{requested} is taken, or is not in the pool")
        published = _parsed([each.ip for each in service.status.load_balancer.ingress])
        preferred = [*filter(None, [requested]), *published, *self._reserved.get(service.uid, ())]
        chosen: list[Address] = []
        for family in service.spec.ip_families:
            version = int(family[-1])
            candidates = chain((a for a in preferred if a.version == version), self._all(version))
            if address := await _first(is_free, candidates):
                chosen.append(address)
            elif service.spec.ip_family_policy != "PreferDualStack":
                raise CloudError(f"the pool has no free {family} address")
        if not chosen:
            raise CloudError("the pool has no free address")
        self._reserved[service.uid] = chosen
        return LoadBalancerStatus(ingress=[LoadBalancerIngress(ip=str(each)) for each in chosen])

    async def remove(self, service: Service) -> None:
        self._reserved.pop(service.uid, None)

    def _all(self, version: int) -> Iterator[Address]:
        for span in self._spans:
            if span.first.version == version:
                yield from (span.first + n for n in range(int(span.last) - int(span.first) + 1))


async def _first(test: Callable[[Address], bool], addresses: Iterable[Address]) -> Address | None:
    """Returns the first address that passes `test`, yielding to the event loop on a long search.

    The controller has one worker, so no address is allocated meanwhile.
    """
    async for address in Pacer().each(addresses):
        if test(address):
            return address
    return None


def _parsed(texts: Sequence[str]) -> Iterator[Address]:
    for text in texts:
        with suppress(ValueError):
            yield ip_address(text)


def _requested(service: Service) -> Address | None:
    if not (text := service.spec.load_balancer_ip):
        return None
    address = next(_parsed([text]), None)
    if address is None or f"IPv{address.version}" not in service.spec.ip_families:
        raise CloudError(f"loadBalancerIP {text!r} is not an address of the Service's families")
    return address
