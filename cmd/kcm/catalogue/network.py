"""The controllers of Services' endpoints and address ranges."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server
from kcm.options import Options
from kcm_controllers.network.endpoint import EndpointController, LeftoverEndpointsCheck
from kcm_controllers.network.endpointslice import EndpointSliceController
from kcm_controllers.network.endpointslicemirroring import EndpointSliceMirroringController
from kcm_controllers.network.servicecidr import ServiceCidrController


def _endpoint_slices(options: Options, server: Server) -> Part:
    return EndpointSliceController(
        options.max_endpoints_per_slice,
        options.endpointslice_updates_batch_period,
        knows_prefer_same=server.features["PreferSameTrafficDistribution"],
    )


ENTRIES = (
    Entry(
        "endpoints-controller",
        "endpoint",
        lambda options: [
            EndpointController(options.endpoint_updates_batch_period),
            LeftoverEndpointsCheck(),
        ],
    ),
    Entry(
        "endpointslice-controller",
        "endpointslice",
        ForServer(_endpoint_slices),
        account="endpointslice-controller",
    ),
    Entry(
        "endpointslice-mirroring-controller",
        "endpointslicemirroring",
        lambda options: EndpointSliceMirroringController(
            options.mirroring_max_endpoints_per_subset,
            options.mirroring_endpointslice_updates_batch_period,
        ),
        account="endpointslicemirroring-controller",
    ),
    Entry(
        "service-cidr-controller",
        "service-cidr-controller",
        lambda _: ServiceCidrController(),
        account="service-cidrs-controller",
        gates=("MultiCIDRServiceAllocator",),
    ),
)
