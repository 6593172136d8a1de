"""The controllers that work through a cloud provider."""

import argparse
from importlib.metadata import entry_points
from typing import TypeVar

from kcm.catalogue.entry import Entry, Part, Skipped
from kcm.flag_types import BOOLEAN, optional_file, period
from kcm_controllers.cloud import CloudError, Provider
from kcm_controllers.cloud.node import CloudNodeController
from kcm_controllers.cloud.node_lifecycle import CloudNodeLifecycleController
from kcm_controllers.cloud.route import RouteController
from kcm_controllers.cloud.service import ServiceController

V = TypeVar("V")

_GROUP = "kcm.cloud_providers"
_NONE = ("", "external")


def _provider_name(text: str) -> str:
    if text not in _NONE and text not in (known := entry_points(group=_GROUP).names):
        names = ", ".join(sorted(known))
        raise argparse.ArgumentTypeError(f"no provider {text!r} is installed; there is {names}")
    return text


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cloud").add_argument
    add(
        "--cloud-provider",
        type=_provider_name,
        default="",
        metavar="NAME",
        help="'static' or a plug-in's name; with none or 'external', no cloud controller runs",
    )
    add("--cloud-config", type=optional_file, metavar="FILE", help="the provider's settings")
    add("--cluster-name", default="kubernetes", metavar="NAME", help="for the provider")
    add("--configure-cloud-routes", **BOOLEAN, default=True, help="default: true")
    for flag, span in (
        ("route-reconciliation-period", "10s"),
        ("node-status-update-frequency", "5m"),
    ):
        add(f"--{flag}", type=period, default=span, metavar="DURATION", help=f"default: {span}")
    parser.set_defaults(cloud=None)


def _provider(given: argparse.Namespace) -> Provider:
    """Made once, for all four controllers."""
    if given.cloud_provider in _NONE:
        raise Skipped("no cloud provider is chosen")
    if given.cloud is None:
        create = entry_points(group=_GROUP)[given.cloud_provider].load()
        given.cloud = create(given.cloud_config, given.cluster_name)
    provider: Provider = given.cloud
    return provider


def _needed(part: V | None, what: str) -> V:
    if part is None:
        raise Skipped(f"the cloud provider has no {what}")
    return part


def _service(given: argparse.Namespace) -> Part:
    return ServiceController(_needed(_provider(given).load_balancers, "load balancers"))


def _route(given: argparse.Namespace) -> Part:
    routes = _needed(_provider(given).routes, "routes")
    if not given.configure_cloud_routes:
        raise Skipped("--configure-cloud-routes is false")
    if not given.cluster_cidr:
        raise CloudError("routes need --cluster-cidr, or else --configure-cloud-routes=false")
    return RouteController(routes, given.cluster_cidr, given.route_reconciliation_period)


def _node(given: argparse.Namespace) -> Part:
    machines = _needed(_provider(given).machines, "machines")
    return CloudNodeController(machines, given.node_status_update_frequency)


def _node_lifecycle(given: argparse.Namespace) -> Part:
    machines = _needed(_provider(given).machines, "machines")
    return CloudNodeLifecycleController(machines, given.node_monitor_period)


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
