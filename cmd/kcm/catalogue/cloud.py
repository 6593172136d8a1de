"""The controllers that work through a cloud provider."""

from functools import lru_cache
from importlib.metadata import entry_points
from typing import TypeVar

from kcm.catalogue.entry import Entry, Part, Skipped
from kcm.options import Options
from kcm.options.controllers import CLOUD_PROVIDERS, NO_PROVIDER
from kcm_controllers.cloud import CloudError, Provider
from kcm_controllers.cloud.node import CloudNodeController
from kcm_controllers.cloud.node_lifecycle import CloudNodeLifecycleController
from kcm_controllers.cloud.route import RouteController
from kcm_controllers.cloud.service import ServiceController

V = TypeVar("V")


@lru_cache(maxsize=1)
def _provider(options: Options) -> Provider:
    """The result is cached, so that all four controllers share one provider."""
    if options.cloud_provider in NO_PROVIDER:
        raise Skipped("no cloud provider is chosen")
    create = entry_points(group=CLOUD_PROVIDERS)[options.cloud_provider].load()
    provider: Provider = create(options.cloud_config, options.cluster_name)
    return provider


def _needed(part: V | None, what: str) -> V:
    if part is None:
        raise Skipped(f"the cloud provider has no {what}")
    return part


def _service(options: Options) -> Part:
    return ServiceController(_needed(_provider(options).load_balancers, "load balancers"))


def _route(options: Options) -> Part:
    routes = _needed(_provider(options).routes, "routes")
    if not options.configure_cloud_routes:
        raise Skipped("--configure-cloud-routes is false")
    if not options.cluster_cidr:
        raise CloudError("routes need --cluster-cidr, or else --configure-cloud-routes=false")
    return RouteController(routes, options.cluster_cidr, options.route_reconciliation_period)


def _node(options: Options) -> Part:
    machines = _needed(_provider(options).machines, "machines")
    return CloudNodeController(machines, options.node_status_update_frequency)


def _node_lifecycle(options: Options) -> Part:
    machines = _needed(_provider(options).machines, "machines")
    return CloudNodeLifecycleController(machines, options.node_monitor_period)


ENTRIES = (
    Entry("service-lb-controller", "service", _service),
    Entry("node-route-controller", "route", _route),
    Entry("cloud-node-controller", "cloud-node", _node, "node-controller"),
    Entry(
        "cloud-node-lifecycle-controller",
        "cloud-node-lifecycle",
        _node_lifecycle,
        "node-controller",
    ),
)
