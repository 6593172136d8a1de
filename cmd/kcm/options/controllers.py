"""The flags of the controllers, by area."""

import argparse
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from kcm.options.flag_types import (
    Integer,
    Networks,
    boolean,
    duration,
    flag,
    integer,
    interval,
    networks,
    optional_file,
    period,
    rate,
    real,
)

CLOUD_PROVIDERS = "kcm.cloud_providers"
"""Cloud providers register under this entry point group."""
NO_PROVIDER = "", "external"


def _provider_name(text: str) -> str:
    if text not in NO_PROVIDER and text not in (known := entry_points(group=CLOUD_PROVIDERS).names):
        names = ", ".join(sorted(known))
        raise argparse.ArgumentTypeError(f"no provider {text!r} is installed; there is {names}")
    return text


@dataclass(frozen=True, eq=False)
class CloudOptions:
    """Cloud."""

    cloud_provider: str = flag(
        _provider_name,
        "",
        "'static' or a plug-in's name; with none or 'external', no cloud controller runs",
        "NAME",
    )
    cloud_config: Path | None = flag(optional_file, "", "the provider's settings")
    cluster_name: str = flag(str, "kubernetes", "for the provider")
    configure_cloud_routes: bool = flag(boolean, "true")
    route_reconciliation_period: float = flag(interval, "10s")
    node_status_update_frequency: float = flag(period, "5m")


@dataclass(frozen=True, eq=False)
class IdentityOptions:
    """Service accounts and certificates."""

    service_account_private_key_file: Path | None = flag(
        optional_file, "", "the RSA or ECDSA key that signs the tokens in Secrets"
    )
    root_ca_file: Path | None = flag(
        optional_file, "", "the CA that pods trust the API server by (default: the kubeconfig's)"
    )
    legacy_service_account_token_clean_up_period: float = flag(
        period, "8760h", "how long a generated token may go unused"
    )
    cluster_signing_cert_file: Path | None = flag(optional_file, "", "the CA of all four signers")
    cluster_signing_key_file: Path | None = flag(optional_file, "", "its key")
    cluster_signing_kubelet_serving_cert_file: Path | None = flag(
        optional_file, "", "the CA of kubelets' serving certificates"
    )
    cluster_signing_kubelet_serving_key_file: Path | None = flag(optional_file, "", "its key")
    cluster_signing_kubelet_client_cert_file: Path | None = flag(
        optional_file, "", "the CA of kubelets' client certificates"
    )
    cluster_signing_kubelet_client_key_file: Path | None = flag(optional_file, "", "its key")
    cluster_signing_kube_apiserver_client_cert_file: Path | None = flag(
        optional_file, "", "the CA of other client certificates"
    )
    cluster_signing_kube_apiserver_client_key_file: Path | None = flag(optional_file, "", "its key")
    cluster_signing_legacy_unknown_cert_file: Path | None = flag(
        optional_file, "", "the CA of the legacy-unknown signer"
    )
    cluster_signing_legacy_unknown_key_file: Path | None = flag(optional_file, "", "its key")
    cluster_signing_duration: float = flag(
        duration, "8760h", "the longest that a certificate lives"
    )


@dataclass(frozen=True, eq=False)
class LifecycleOptions:
    """Garbage collection."""

    enable_garbage_collector: bool = flag(
        boolean, "true", "run the garbage collector; must match the API server's flag"
    )
    terminated_pod_gc_threshold: int = flag(
        integer, "12500", "how many finished pods to keep; 0 or less keeps all"
    )


@dataclass(frozen=True, eq=False)
class NetworkOptions:
    """Endpoints."""

    max_endpoints_per_slice: int = flag(
        Integer(1, 1000), "100", "how many endpoints are put in one EndpointSlice"
    )
    mirroring_max_endpoints_per_subset: int = flag(
        Integer(1, 1000), "1000", "how many addresses of an Endpoints subset are mirrored"
    )
    endpoint_updates_batch_period: float = flag(
        duration, "0s", "how long pods' changes gather before Endpoints show them"
    )
    endpointslice_updates_batch_period: float = flag(duration, "0s", "the same, for EndpointSlices")
    mirroring_endpointslice_updates_batch_period: float = flag(
        duration, "0s", "how long a change to a mirrored EndpointSlice waits to be undone"
    )


@dataclass(frozen=True, eq=False)
class NodeOptions:
    """Nodes."""

    allocate_node_cidrs: bool = flag(boolean, "false", "give each node its pod CIDRs")
    cidr_allocator_type: str = flag(str, "RangeAllocator", "there is no other")
    cluster_cidr: Networks = flag(
        networks, "", "pods' addresses; for dual stack, one range of each family", "CIDR[,CIDR]"
    )
    service_cluster_ip_range: Networks = flag(
        networks, "", "Services' addresses, which no node is given", "CIDR[,CIDR]"
    )
    node_cidr_mask_size: int = flag(
        integer, "0", "the prefix length of a node's pod CIDR, with one family"
    )
    node_cidr_mask_size_ipv4: int = flag(integer, "0", "0 stands for 24")
    node_cidr_mask_size_ipv6: int = flag(integer, "0", "0 stands for 64")
    node_monitor_period: float = flag(interval, "5s", "how often nodes are checked")
    node_monitor_grace_period: float = flag(duration, "50s", "how long a node may be silent")
    node_startup_grace_period: float = flag(duration, "1m", "the same, if it has never reported")
    node_eviction_rate: float = flag(rate, "0.1", "nodes a second that a zone evicts")
    secondary_node_eviction_rate: float = flag(
        rate, "0.01", "the same, in a zone that is large and unhealthy"
    )
    large_cluster_size_threshold: int = flag(integer, "50", "a zone with more nodes is large")
    unhealthy_zone_threshold: float = flag(
        real, "0.55", "a zone with this share of nodes not ready is unhealthy"
    )


@dataclass(frozen=True, eq=False)
class PolicyOptions:
    """Quotas and autoscalers."""

    resource_quota_sync_period: float = flag(
        duration, "5m", "how often each quota is recounted without a cause; 0 is never"
    )
    horizontal_pod_autoscaler_sync_period: float = flag(
        period, "15s", "how often each autoscaler reads its metrics"
    )
    horizontal_pod_autoscaler_tolerance: float = flag(
        real, "0.1", "the share by which a metric may miss its target", "SHARE"
    )
    horizontal_pod_autoscaler_downscale_stabilization: float = flag(
        duration, "5m", "how long a higher recommendation holds"
    )
    horizontal_pod_autoscaler_cpu_initialization_period: float = flag(
        duration, "5m", "how long a new pod's CPU use is suspect"
    )
    horizontal_pod_autoscaler_initial_readiness_delay: float = flag(
        duration, "30s", "a pod that is unready this early was never ready"
    )


@dataclass(frozen=True, eq=False)
class VolumeOptions:
    """Volumes."""

    disable_force_detach_on_timeout: bool = flag(
        boolean, "false", "never take a mounted volume from a node that is merely not ready"
    )
    enable_dynamic_provisioning: bool = flag(
        boolean, "true", "hand claims over to their class's provisioner"
    )
