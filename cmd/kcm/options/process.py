"""The flags of kcm as a process: its connection, its log, its Lease, its port and shadow mode."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from kcm.options.flag_types import (
    Integer,
    boolean,
    duration,
    flag,
    integer,
    optional_file,
    optional_flag,
    period,
    real,
    words,
)
from kcm.options.release_flags import gate_settings, release
from kcm.releases import NEWEST
from kcm.releases.gates import GateSetting
from pyinformer.runtime.https.settings import NamedCertificate

SECURE_PORT = 10257
LEASE_NAMESPACE = "kube-system"

_MAX_NODES = 5000
TLS_VERSIONS = ["", *(f"VersionTLS1{minor}" for minor in range(4))]
CURVES = {23: "prime256v1", 29: "X25519", 24: "secp384r1", 25: "secp521r1"}
"""OpenSSL's names by TLS's numbers, with the one that most callers have first."""


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text) if text else None
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address") from None


def _named_certificates(text: str) -> tuple[NamedCertificate, ...]:
    if not text:
        return ()
    pair, _, names = text.partition(":")
    if len(files := words(pair)) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form CRT,KEY[:NAME,...]")
    return (NamedCertificate(Path(files[0]), Path(files[1]), words(names)),)


def _allowed_labels(text: str) -> tuple[tuple[str, str], ...]:
    """As in Go, one setting needs no quotes, and several are a line of CSV."""
    settings = [text.strip('"')] if text.count("=") == 1 else words(text)
    if not all(each.partition("=")[0].count(",") == 1 and "=" in each for each in settings):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form METRIC,LABEL=VALUE,...")
    return tuple((key, values) for key, _, values in (each.partition("=") for each in settings))


def _curves(text: str) -> tuple[int, ...]:
    return tuple(map(Integer(1, 65535), words(text)))


def _list(default: str = "", meaning: str = "") -> Sequence[str]:
    return flag(words, default, meaning, action="extend")


@dataclass(frozen=True, eq=False)
class GeneralOptions:
    """General."""

    config: Path | None = optional_flag(Path, "the same settings as YAML; flags win", "FILE")
    controllers: Sequence[str] | None = optional_flag(
        words, "'*' for all (default), 'name' for one, '-name' to leave one out", action="extend"
    )
    kube_api_qps: float = flag(
        real, "20", "requests a second for each controller; below 0, no limit"
    )
    kube_api_burst: int = flag(integer, "30", "requests at once for each controller")
    min_resync_period: float = flag(
        duration, "12h", "everything is reconciled again after one to two times this; 0 is never"
    )
    controller_shutdown_timeout: float = flag(
        duration, "10s", "how long running reconciles get to finish when kcm stops"
    )
    logging_format: str = flag(str, "text", "text or json", choices=["text", "json"])
    v: int = flag(Integer(0), "0", "4 and up: debug logging")


@dataclass(frozen=True, eq=False)
class ReleaseOptions:
    """The release of Kubernetes."""

    emulated_version: int | None = optional_flag(
        release, "the release to behave as (default: the API server's)", "1.N"
    )
    """This is the minor version."""
    feature_gates: Sequence[GateSetting] = flag(
        gate_settings, "", "changes to that release's defaults", "NAME=BOOL,...", action="extend"
    )
    allow_version_skew: bool = flag(
        boolean, "false", f"start even if the API server is newer than 1.{NEWEST + 1}"
    )


@dataclass(frozen=True, eq=False)
class DevOptions:
    """The local cluster."""

    nodes: int = flag(Integer(0, _MAX_NODES), "3", "how many simulated nodes")


@dataclass(frozen=True, eq=False)
class ConnectionOptions:
    """The API server."""

    kubeconfig: Path | None = flag(
        optional_file, "", "default: KUBECONFIG, then ~/.kube/config, then the pod's account"
    )
    master: str | None = optional_flag(str, "the API server, in place of the kubeconfig's", "URL")
    use_service_account_credentials: bool = flag(
        boolean, "false", "run each controller as its own service account in kube-system"
    )


@dataclass(frozen=True, eq=False)
class ElectionOptions:
    """Leader election."""

    leader_elect: bool = flag(boolean, "true", "work only while holding the Lease")
    leader_elect_resource_name: str | None = optional_flag(
        str,
        "default: kube-controller-manager, or with only cloud controllers cloud-controller-manager",
    )
    leader_elect_resource_namespace: str = flag(str, LEASE_NAMESPACE)
    leader_elect_resource_lock: str = flag(str, "leases", "there is no other")
    leader_elect_lease_duration: float = flag(duration, "15s")
    leader_elect_renew_deadline: float = flag(duration, "10s")
    leader_elect_retry_period: float = flag(duration, "2s")
    enable_leader_migration: bool = flag(
        boolean, "false", "run the controllers that move between managers under a second Lease"
    )
    leader_migration_config: Path | None = flag(
        optional_file, "", "names that Lease and those controllers (default: three cloud ones)"
    )


@dataclass(frozen=True, eq=False)
class ServingOptions:
    """The HTTPS port."""

    secure_port: int | None = optional_flag(
        Integer(0, 65535), f"0 is off (default: {SECURE_PORT} with --bind-address, else off)"
    )
    bind_address: IPv4Address | IPv6Address | None = flag(
        _address, "", "default: every interface", "IP"
    )
    permit_port_sharing: bool = flag(boolean, "false", "listen with SO_REUSEPORT")
    cert_dir: Path | None = flag(optional_file, "", "keeps a self-signed certificate", "DIR")
    tls_min_version: str | None = optional_flag(str, "default: 1.2", "VersionTLS13")
    tls_cipher_suites: Sequence[str] | None = optional_flag(
        words, "for TLS 1.2", "LIST", action="extend"
    )
    tls_curve_preferences: Sequence[int] | None = optional_flag(
        _curves, "the key exchanges to choose one from, by number", "LIST", action="extend"
    )
    tls_cert_file: Path | None = flag(optional_file, "", "default: a self-signed one")
    tls_private_key_file: Path | None = flag(optional_file, "", "its key")
    tls_sni_cert_key: Sequence[NamedCertificate] = flag(
        _named_certificates, "", "one more certificate", "CRT,KEY[:NAME,...]", action="extend"
    )
    client_ca_file: Path | None = flag(
        optional_file, "", "the CA of callers' certificates (default: the cluster's)"
    )
    requestheader_client_ca_file: Path | None = flag(
        optional_file, "", "the CA of front proxies (default: the cluster's, with its headers)"
    )
    requestheader_allowed_names: Sequence[str] = _list("", "front proxies' names (default: any)")
    requestheader_username_headers: Sequence[str] = _list("x-remote-user")
    requestheader_uid_headers: Sequence[str] = _list()
    requestheader_group_headers: Sequence[str] = _list("x-remote-group")
    requestheader_extra_headers_prefix: Sequence[str] = _list("x-remote-extra-")
    authentication_kubeconfig: Path | None = flag(
        optional_file, "", "for having the API server review tokens"
    )
    authorization_kubeconfig: Path | None = flag(
        optional_file, "", "for asking the API server what a caller may do"
    )
    authentication_skip_lookup: bool = flag(
        boolean, "false", "do not fetch the cluster's client CA"
    )
    authentication_tolerate_lookup_failure: bool = flag(
        boolean, "false", "start even if that CA cannot be fetched"
    )
    authorization_always_allow_paths: Sequence[str] = _list(
        "/healthz,/readyz,/livez", "paths that anyone may get"
    )
    authentication_token_webhook_cache_ttl: float = flag(duration, "10s")
    authorization_webhook_cache_authorized_ttl: float = flag(duration, "10s")
    authorization_webhook_cache_unauthorized_ttl: float = flag(duration, "10s")


@dataclass(frozen=True, eq=False)
class MetricsOptions:
    """Metrics."""

    disabled_metrics: Sequence[str] = _list("", "metrics to leave out")
    allow_metric_labels: Sequence[tuple[str, str]] = flag(
        _allowed_labels,
        "",
        "any other value of that label becomes 'unexpected'",
        "METRIC,LABEL=VALUE,...",
        action="extend",
    )
    allow_metric_labels_manifest: Path | None = flag(
        optional_file, "", "the same as a YAML mapping, if that flag is not given"
    )


@dataclass(frozen=True, eq=False)
class ShadowOptions:
    """Shadow mode."""

    shadow: bool = flag(
        boolean, "false", "write nothing, and report the writes that the live manager leaves undone"
    )
    shadow_patience: float = flag(
        period, "1m", "how long a write may stay undone, and the time between summaries"
    )
