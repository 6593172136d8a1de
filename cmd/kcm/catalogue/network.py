"""The controllers of Services' endpoints and address ranges."""

import argparse

from kcm.catalogue.entry import Entry
from kcm.flag_types import duration, number
from kcm_controllers.network.endpoint import EndpointController, LeftoverEndpoints
from kcm_controllers.network.endpointslice import EndpointSliceController
from kcm_controllers.network.endpointslicemirroring import EndpointSliceMirroringController
from kcm_controllers.network.servicecidr import ServiceCidrController

ENTRIES = (
    Entry(
        "endpoints-controller",
        "endpoint",
        lambda flags: [
            EndpointController(flags.endpoint_updates_batch_period),
            LeftoverEndpoints(),
        ],
    ),
    Entry(
        "endpointslice-controller",
        "endpointslice",
        lambda flags: EndpointSliceController(
            flags.max_endpoints_per_slice, flags.endpointslice_updates_batch_period
        ),
        account="endpointslice-controller",
    ),
    Entry(
        "endpointslice-mirroring-controller",
        "endpointslicemirroring",
        lambda flags: EndpointSliceMirroringController(
            flags.mirroring_max_endpoints_per_subset,
            flags.mirroring_endpointslice_updates_batch_period,
        ),
        account="endpointslicemirroring-controller",
    ),
    Entry(
        "service-cidr-controller",
        "service-cidr-controller",
        lambda _: ServiceCidrController(),
        account="service-cidrs-controller",
    ),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-endpoints-per-slice",
        type=number(int, 1, 1000),
        default=100,
        metavar="N",
        help="how many endpoints are put in one EndpointSlice (default 100)",
    )
    parser.add_argument(
        "--mirroring-max-endpoints-per-subset",
        type=number(int, 1, 1000),
        default=1000,
        metavar="N",
        help="how many addresses of an Endpoints subset are mirrored (default 1000)",
    )
    for name, what in (
        ("endpoint", "a pod's change waits before Endpoints show it"),
        ("endpointslice", "a pod's change waits before EndpointSlices show it"),
        ("mirroring-endpointslice", "a change to a mirrored EndpointSlice waits to be undone"),
    ):
        parser.add_argument(
            f"--{name}-updates-batch-period",
            type=duration,
            default=0,
            metavar="DURATION",
            help=f"how long {what}, so that one write serves several (default: 0s)",
        )
