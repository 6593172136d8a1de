"""Checking that the options go together, and working out what follows from them."""

import math
import socket
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kcm import catalogue, leader_migration
from kcm.catalogue import cloud
from kcm.catalogue.entry import Entry
from kcm.options import Options, go_flags, process
from kcm.options.cipher_suites import check_cipher_suites
from kcm.options.controllers import NO_PROVIDER
from kcm.releases import gates
from pyinformer.runtime import LeaderElection

GO_NAME = "kube-controller-manager"
"""Run under this name, kcm also opens the Go binary's port by default."""


@dataclass(frozen=True)
class Settings:
    """The options, and what follows from them."""

    options: Options
    controllers: Sequence[Entry]
    leader_election: LeaderElection | None
    warnings: Sequence[str]
    is_dev: bool
    migrated: Sequence[Entry] = ()
    """These controllers are not in `controllers`, and need the Lease of `migration` too."""
    migration: LeaderElection | None = None


def _as_a_shadow(options: Options) -> tuple[Options, list[str]]:
    """Turns off whatever needs requests other than GET, and returns warnings about that."""
    quiet = replace(
        options,
        leader_elect=False,
        use_service_account_credentials=False,
        authentication_kubeconfig=None,
        authorization_kubeconfig=None,
    )
    kept = quiet.by_flag()
    dropped = [f"--{flag}" for flag, value in options.by_flag().items() if value != kept.get(flag)]
    return quiet, [f"with --shadow, these have no effect: {', '.join(dropped)}"] if dropped else []


def _secure_port(options: Options, program: str) -> int:
    if options.secure_port is not None:
        return options.secure_port
    is_wanted = program == GO_NAME or options.bind_address is not None
    # The live controller manager has the usual port, so a shadow does not open it by default.
    return process.SECURE_PORT if is_wanted and not options.shadow else 0


def _component(controllers: Sequence[Entry]) -> str:
    is_cloud = controllers and set(controllers) <= set(cloud.ENTRIES)
    return "cloud-controller-manager" if is_cloud else GO_NAME


def _election(options: Options, controllers: Sequence[Entry]) -> LeaderElection:
    if options.leader_elect_resource_lock != "leases":
        raise ValueError("argument --leader-elect-resource-lock: kcm locks only Leases")
    return LeaderElection(
        options.leader_elect_resource_name or _component(controllers),
        namespace=options.leader_elect_resource_namespace or process.LEASE_NAMESPACE,
        identity=f"{socket.gethostname()}_{uuid.uuid4()}",  # A migration's Lease has it too.
        lease_duration=options.leader_elect_lease_duration,
        renew_deadline=options.leader_elect_renew_deadline,
        retry_period=options.leader_elect_retry_period,
    )


def _with_migration(settings: Settings) -> Settings:
    """As in Go, the file must be right even without an election, and then has no effect."""
    file, chosen = settings.options.leader_migration_config, settings.controllers
    migration = leader_migration.divide(chosen, file, _component(chosen))
    if settings.leader_election is None:
        return settings
    return replace(
        settings,
        controllers=migration.staying,
        migrated=migration.migrated,
        migration=replace(settings.leader_election, name=migration.lease),
        warnings=[*settings.warnings, *migration.warnings],
    )


def _with_rate_limit(options: Options) -> Options:
    """As in client-go, a rate of zero stands for 5, and then a burst of zero for 10."""
    if not math.isfinite(options.kube_api_qps):
        options = replace(options, kube_api_qps=-1)
    elif options.kube_api_qps == 0:
        options = replace(options, kube_api_qps=5, kube_api_burst=options.kube_api_burst or 10)
    if options.kube_api_qps > 0 and options.kube_api_burst < 1:
        raise ValueError("argument --kube-api-burst: must be at least 1 while there is a limit")
    return options


def _check_ranges(options: Options) -> list[str]:
    """Returns warnings about the mistakes that the Go binary passes over, and raises for others."""
    pods, services = options.cluster_cidr.mistake, options.service_cluster_ip_range.mistake
    if pods and (options.allocate_node_cidrs or options.cloud_provider not in NO_PROVIDER):
        raise ValueError(f"argument --cluster-cidr: {pods}")
    found = {"--cluster-cidr": pods, "--service-cluster-ip-range": services}
    return [f"{flag}: {mistake}" for flag, mistake in found.items() if mistake]


def _check_gates(options: Options) -> None:
    """Without `--emulated-version`, they are checked again once the server's release is known."""
    try:
        if options.emulated_version:
            gates.features_of(options.emulated_version, options.feature_gates)
        else:
            gates.check_in_any_release(options.feature_gates)
    except ValueError as error:
        raise ValueError(f"argument --feature-gates: {error}") from None


def _check_tls(options: Options) -> None:
    if bool(options.tls_cert_file) != bool(options.tls_private_key_file):
        raise ValueError("--tls-cert-file and --tls-private-key-file must be given together")
    if (least := options.tls_min_version or "") not in process.TLS_VERSIONS:
        raise ValueError(f"argument --tls-min-version: {least!r} is not one such as VersionTLS12")
    check_cipher_suites(options.tls_cipher_suites or ())
    if (curves := options.tls_curve_preferences) and process.CURVES.keys().isdisjoint(curves):
        known = ", ".join(map(str, sorted(process.CURVES)))
        raise ValueError(f"argument --tls-curve-preferences: kcm needs one of {known}")


def settings_from(options: Options, program: str, is_dev: bool) -> Settings:
    """Raises ValueError if the options do not go together. As in Go, unused ones may be wrong."""
    for refusal in go_flags.refusals(options.go_flags):
        raise ValueError(refusal)
    chosen = ["*"] if options.controllers is None else options.controllers
    try:
        controllers = catalogue.select(chosen)
    except ValueError as error:
        raise ValueError(f"argument --controllers: {error}") from None
    warnings = [*go_flags.warnings(options.go_flags), *catalogue.warnings(chosen)]
    if not controllers:
        warnings.append("--controllers selects no controller; for all but one, write '*,-name'")
    warnings += _check_ranges(options)
    _check_gates(options)
    warnings += gates.without_effect(options.feature_gates)
    if options.shadow:
        options, more = _as_a_shadow(options)
        warnings += more
    options = replace(_with_rate_limit(options), secure_port=_secure_port(options, program))
    if options.secure_port:
        _check_tls(options)
    election = _election(options, controllers) if options.leader_elect else None
    settings = Settings(options, controllers, election, warnings, is_dev)
    return _with_migration(settings) if options.enable_leader_migration else settings
