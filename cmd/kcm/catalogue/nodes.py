"""The controllers that look after nodes and their devices."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server, Skipped
from kcm.options import Options
from kcm_controllers.nodes.device_taints import DeviceEvictionController, RuleStatusController
from kcm_controllers.nodes.nodeipam import CidrSet, NodeIPAMController
from kcm_controllers.nodes.nodelifecycle import (
    ClusterHealth,
    EvictionLimits,
    NodeLifecycleController,
    NodeMonitor,
    SilentNodeController,
)
from kcm_controllers.nodes.taint_eviction import TaintEvictionController
from kcm_controllers.nodes.ttl import TTLController
from pyinformer.api.resource.v1 import DeviceTaintRule
from pyinformer.client import ConfigError

_ACCOUNT = "node-controller"
_MASK_SIZES = {4: 24, 6: 64}


def _lifecycle(options: Options) -> list[Part]:
    limits = EvictionLimits(
        options.node_eviction_rate,
        options.secondary_node_eviction_rate,
        options.large_cluster_size_threshold,
        options.unhealthy_zone_threshold,
    )
    health = ClusterHealth(
        options.node_monitor_grace_period, options.node_startup_grace_period, limits
    )
    monitor = NodeMonitor(health, options.node_monitor_period)
    return [NodeLifecycleController(health), SilentNodeController(health), monitor]


def _mask_sizes(options: Options) -> dict[int, int]:
    """The mask size for each IP version. As in the Go binary, 0 means that a flag is not set."""
    families = [network.version for network in options.cluster_cidr]
    own = {4: options.node_cidr_mask_size_ipv4, 6: options.node_cidr_mask_size_ipv6}
    if options.node_cidr_mask_size and (len(families) > 1 or any(own.values())):
        raise ConfigError(
            "--node-cidr-mask-size goes with neither a dual-stack --cluster-cidr nor its own "
            "-ipv4 and -ipv6 forms; use only those"
        )
    for family, size in own.items():
        if size and family not in families:
            raise ConfigError(
                f"--node-cidr-mask-size-ipv{family} needs an IPv{family} range in --cluster-cidr"
            )
    return {
        each: options.node_cidr_mask_size or own[each] or _MASK_SIZES[each] for each in families
    }


def _ipam(options: Options) -> list[Part]:
    if not options.allocate_node_cidrs:
        raise Skipped("--allocate-node-cidrs is false")
    if options.cidr_allocator_type != "RangeAllocator":
        raise ConfigError(
            f"--cidr-allocator-type must be RangeAllocator, not {options.cidr_allocator_type!r}"
        )
    if not options.cluster_cidr:
        raise ConfigError("--allocate-node-cidrs needs --cluster-cidr")
    sizes, services = _mask_sizes(options), options.service_cluster_ip_range
    try:
        pools = [CidrSet(each, sizes[each.version], services) for each in options.cluster_cidr]
    except ValueError as error:
        raise ConfigError(str(error)) from None
    controller = NodeIPAMController(pools)
    return [controller, controller.gauges]


def _taint_eviction(_: Options, server: Server) -> Part:
    tracks = server.features["PodObservedGenerationTracking"]
    return TaintEvictionController(tracks_generations=tracks)


def _device_eviction(_: Options, server: Server) -> list[Part]:
    # Rules got a gate of their own, and a status, in 1.35.
    has_status = server.features.release >= 35
    if (has_status and not server.features["DRADeviceTaintRules"]) or not server.serves(
        DeviceTaintRule
    ):
        return [DeviceEvictionController(None)]
    rules = server.served(DeviceTaintRule)
    eviction = DeviceEvictionController(rules)
    return [eviction, *([RuleStatusController(rules, eviction.evicted)] if has_status else [])]


ENTRIES = (
    Entry(
        "device-taint-eviction-controller",
        "device-taint-eviction-controller",
        ForServer(_device_eviction, {DeviceTaintRule: ("v1beta2", "v1alpha3")}),
        gates=("DynamicResourceAllocation", "DRADeviceTaints"),
    ),
    Entry("node-ipam-controller", "nodeipam", _ipam, _ACCOUNT),
    Entry(
        "node-lifecycle-controller",
        "nodelifecycle",
        _lifecycle,
        _ACCOUNT,
        separate_rate_limits=True,
    ),
    Entry(
        "taint-eviction-controller",
        "taint-eviction-controller",
        ForServer(_taint_eviction),
        _ACCOUNT,
    ),
    Entry("ttl-controller", "ttl", lambda _: TTLController()),
)
