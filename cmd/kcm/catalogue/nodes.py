"""The controllers that look after nodes."""

import argparse

from kcm.catalogue.entry import Entry, Part, Skipped
from kcm.flag_types import BOOLEAN, networks, number, period
from kcm_controllers.nodes.nodeipam import NodeIPAMController, Pool
from kcm_controllers.nodes.nodelifecycle import (
    ClusterHealth,
    EvictionLimits,
    NodeLifecycleController,
    NodeMonitor,
    SilentNodeController,
)
from kcm_controllers.nodes.taint_eviction import TaintEvictionController
from kcm_controllers.nodes.ttl import TTLController
from pyinformer.client import ConfigError

_ACCOUNT = "node-controller"
_MASK_SIZES = {4: 24, 6: 64}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("nodes").add_argument
    add("--allocate-node-cidrs", **BOOLEAN, default=False, help="give each node its pod CIDRs")
    add(
        "--cidr-allocator-type",
        default="RangeAllocator",
        metavar="NAME",
        help="RangeAllocator, the only one",
    )
    for flag, meaning in (
        ("cluster-cidr", "the addresses of pods; for dual stack, one range of each family"),
        ("service-cluster-ip-range", "the addresses of Services, which no node is given"),
    ):
        add(f"--{flag}", type=networks, default=(), metavar="CIDR[,CIDR]", help=meaning)
    for suffix, most, meaning in (
        ("", 128, "the prefix length of a node's pod CIDR, with one family"),
        ("-ipv4", 32, "default: 24"),
        ("-ipv6", 128, "default: 64"),
    ):
        flag = f"--node-cidr-mask-size{suffix}"
        add(flag, type=number(int, 0, most), default=0, metavar="N", help=meaning)
    for flag, span, meaning in (
        ("node-monitor-period", "5s", "how often nodes are checked"),
        ("node-monitor-grace-period", "50s", "how long a node may be silent"),
        ("node-startup-grace-period", "1m", "the same, for one that has never reported"),
    ):
        meaning = f"{meaning} (default: {span})"
        add(f"--{flag}", type=period, default=span, metavar="DURATION", help=meaning)
    usual = EvictionLimits()
    for flag, default, meaning in (
        ("node-eviction-rate", usual.rate, "nodes a second that a zone begins to evict"),
        ("secondary-node-eviction-rate", usual.secondary_rate, "the same, if large and unhealthy"),
        ("large-cluster-size-threshold", usual.large_size, "a zone with more nodes is large"),
        ("unhealthy-zone-threshold", usual.unhealthy_share, "the share of nodes not ready"),
    ):
        meaning = f"{meaning} (default: {default})"
        add(f"--{flag}", type=number(type(default), 0), default=default, metavar="N", help=meaning)


def _lifecycle(given: argparse.Namespace) -> list[Part]:
    limits = EvictionLimits(
        given.node_eviction_rate,
        given.secondary_node_eviction_rate,
        given.large_cluster_size_threshold,
        given.unhealthy_zone_threshold,
    )
    health = ClusterHealth(given.node_monitor_grace_period, given.node_startup_grace_period, limits)
    monitor = NodeMonitor(health, given.node_monitor_period)
    return [NodeLifecycleController(health), SilentNodeController(health), monitor]


def _mask_sizes(given: argparse.Namespace) -> dict[int, int]:
    """By IP version. As for the Go binary, 0 stands for a flag that is not set."""
    families = [network.version for network in given.cluster_cidr]
    own = {4: given.node_cidr_mask_size_ipv4, 6: given.node_cidr_mask_size_ipv6}
    if given.node_cidr_mask_size and (len(families) > 1 or any(own.values())):
        raise ConfigError(
            "--node-cidr-mask-size goes with neither a dual-stack --cluster-cidr nor its own "
            "-ipv4 and -ipv6 forms; use only those"
        )
    for family, size in own.items():
        if size and family not in families:
            raise ConfigError(
                f"--node-cidr-mask-size-ipv{family} needs an IPv{family} range in --cluster-cidr"
            )
    return {each: given.node_cidr_mask_size or own[each] or _MASK_SIZES[each] for each in families}


def _ipam(given: argparse.Namespace) -> Part:
    if not given.allocate_node_cidrs:
        raise Skipped("--allocate-node-cidrs is false")
    if given.cidr_allocator_type != "RangeAllocator":
        raise ConfigError(
            f"--cidr-allocator-type must be RangeAllocator, not {given.cidr_allocator_type!r}"
        )
    if not given.cluster_cidr:
        raise ConfigError("--allocate-node-cidrs needs --cluster-cidr")
    sizes, services = _mask_sizes(given), given.service_cluster_ip_range
    try:
        pools = [Pool(each, sizes[each.version], services) for each in given.cluster_cidr]
    except ValueError as error:
        raise ConfigError(str(error)) from None
    return NodeIPAMController(pools)


ENTRIES = (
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
        lambda _: TaintEvictionController(),
        _ACCOUNT,
    ),
    Entry("ttl-controller", "ttl", lambda _: TTLController()),
)
