"""What a cloud provider supplies. Any call may be repeated, so each must be idempotent."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple, Protocol

from pyinformer.api.core.v1 import LoadBalancerStatus, Node, NodeAddress, Service
from pyinformer.client import KubernetesError


class CloudError(KubernetesError):
    """A failure that explains itself. Its text goes into the log and into Events."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    provider_id: str
    addresses: Sequence[NodeAddress] = ()
    instance_type: str = ""
    zone: str = ""
    region: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    shut_down: bool = False


class Machines(Protocol):
    async def find(self, node: Node) -> Machine | None:
        """By `spec.provider_id`, or by name while that is empty.

        None says for certain that there is no such machine, and can get the node deleted. When in
        doubt, raise.
        """


class LoadBalancers(Protocol):
    """Calls come one at a time."""

    async def ensure(
        self, service: Service, nodes: Sequence[Node], taken: Container[str]
    ) -> LoadBalancerStatus:
        """Create or update the balancer. `taken` has the addresses in other Services' statuses."""

    async def remove(self, service: Service) -> None:
        """Return once the balancer is gone, or if there is none."""


class Route(NamedTuple):
    destination: IPv4Network | IPv6Network
    node: str | None
    """None for a route that leads to no machine."""


class Routes(Protocol):
    async def list(self) -> Sequence[Route]:
        """This cluster's routes only, since any that no node needs may be deleted."""

    async def create(self, route: Route) -> None: ...

    async def delete(self, route: Route) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The controllers of a part that is None do not run."""

    machines: Machines | None = None
    load_balancers: LoadBalancers | None = None
    routes: Routes | None = None
