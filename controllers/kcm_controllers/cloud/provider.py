"""The interface of a cloud provider. Any call may be repeated, so each must be idempotent."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple, Protocol

from pyinformer.api.core.v1 import LoadBalancerStatus, Node, NodeAddress, Service
from pyinformer.client import KubernetesError


class CloudError(KubernetesError):
    """A provider's failure, with a message for users. It goes into the log and into Events."""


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
        """Finds the node's machine by `spec.provider_id`, or by name while that is empty.

        Return None only if the machine certainly does not exist, since that can get the node
        deleted. When in doubt, raise.
        """


class LoadBalancers(Protocol):
    """The service controller makes one call at a time."""

    async def ensure(
        self, service: Service, nodes: Sequence[Node], taken: Container[str]
    ) -> LoadBalancerStatus:
        """Creates or updates the balancer.

        `taken` has the addresses in other Services' statuses.
        """

    async def remove(self, service: Service) -> None:
        """Deletes the balancer, if there is one, and returns once it is gone."""


class Route(NamedTuple):
    destination: IPv4Network | IPv6Network
    node: str | None
    """The target node's name, or None if the route leads to no known machine."""


class Routes(Protocol):
    async def list(self) -> Sequence[Route]:
        """Returns only this cluster's routes, because a route that no node needs may be deleted."""

    async def create(self, route: Route) -> None: ...

    async def delete(self, route: Route) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The parts that a provider implements. If a part is None, its controllers do not run."""

    machines: Machines | None = None
    load_balancers: LoadBalancers | None = None
    routes: Routes | None = None
