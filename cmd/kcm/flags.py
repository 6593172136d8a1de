"""The command line."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from kcm import catalogue
from kcm.catalogue import cloud
from kcm.catalogue.entry import Entry
from kcm.flag_types import BOOLEAN, number, period
from pyinformer.runtime import LeaderElection

_MOST_NODES = 5000


@dataclass(frozen=True)
class Settings:
    controllers: Sequence[Entry]
    qps: float
    burst: int
    verbosity: int
    given: argparse.Namespace
    """Every flag, for the controllers that have some of their own."""
    kubeconfig: Path | None = None
    use_service_account_credentials: bool = False
    leader_election: LeaderElection | None = None
    dev_nodes: int | None = None
    """Set for `kcm dev`."""


def _add_election_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("leader election").add_argument
    add("--leader-elect", **BOOLEAN, default=False, help="work only while holding the Lease")
    add(
        "--leader-elect-resource-name",
        metavar="NAME",
        help="default: kube-controller-manager, or with only cloud controllers "
        "cloud-controller-manager",
    )
    add(
        "--leader-elect-resource-namespace",
        default="kube-system",
        metavar="NAME",
        help="default: kube-system",
    )
    for flag, span in ("lease-duration", "15s"), ("renew-deadline", "10s"), ("retry-period", "2s"):
        flag = f"--leader-elect-{flag}"
        add(flag, type=period, default=span, metavar="DURATION", help=f"default: {span}")


def _election(given: argparse.Namespace, controllers: Sequence[Entry]) -> LeaderElection:
    role = "cloud" if set(controllers) <= set(cloud.ENTRIES) else "kube"
    return LeaderElection(
        given.leader_elect_resource_name or f"{role}-controller-manager",
        namespace=given.leader_elect_resource_namespace,
        lease_duration=given.leader_elect_lease_duration,
        renew_deadline=given.leader_elect_renew_deadline,
        retry_period=given.leader_elect_retry_period,
    )


def _parser(dev: bool) -> argparse.ArgumentParser:
    if dev:
        parser = argparse.ArgumentParser(
            "kcm dev",
            description="Run a local control plane, simulated nodes and kcm until Ctrl-C.",
            allow_abbrev=False,
        )
        parser.add_argument(
            "--nodes",
            type=number(int, 0, _MOST_NODES),
            default=3,
            metavar="N",
            help="how many simulated nodes (default: 3)",
        )
    else:
        parser = argparse.ArgumentParser(
            "kcm",
            description="Run Kubernetes' built-in controllers against a cluster.",
            epilog="'kcm dev' starts a local cluster to try it on.",
            allow_abbrev=False,
        )
        parser.add_argument("--version", action="version", version=f"kcm {version('pyinformer')}")
        parser.add_argument(
            "--kubeconfig",
            type=Path,
            metavar="FILE",
            help="default: KUBECONFIG, then ~/.kube/config, then the pod's service account",
        )
        parser.add_argument(
            "--use-service-account-credentials",
            **BOOLEAN,
            default=False,
            help="run each controller as its own service account in kube-system",
        )
        _add_election_flags(parser)
    aliases = ", ".join(entry.alias for entry in catalogue.CATALOGUE)
    parser.add_argument(
        "--controllers",
        action="append",
        metavar="LIST",
        help=f"'*' for all (default), 'name' for one, '-name' to leave one out. Names: {aliases}",
    )
    parser.add_argument(
        "--kube-api-qps",
        type=number(float, 0.001),
        default=20,
        metavar="N",
        help="requests a second for each controller (default: 20)",
    )
    parser.add_argument(
        "--kube-api-burst",
        type=number(int, 1),
        default=30,
        metavar="N",
        help="requests at once for each controller (default: 30)",
    )
    parser.add_argument(
        "-v", "--v", type=number(int, 0), default=0, metavar="N", help="4 and up: debug logging"
    )
    catalogue.add_flags(parser)
    return parser


def parse(arguments: Sequence[str]) -> Settings:
    """Exits with status 2 and a message if the arguments are wrong."""
    dev = list(arguments[:1]) == ["dev"]
    parser = _parser(dev)
    rest = iter(arguments[1:] if dev else arguments)
    # argparse would take a list that begins with `-name` for a flag.
    given = parser.parse_args(
        [f"{a}={next(rest, '')}" if a == "--controllers" else a for a in rest]
    )
    words = [word.strip() for word in ",".join(given.controllers or ["*"]).split(",")]
    try:
        controllers = catalogue.select([word for word in words if word])
    except ValueError as error:
        parser.error(f"argument --controllers: {error}")
    common = controllers, given.kube_api_qps, given.kube_api_burst, given.v, given
    if dev:
        return Settings(*common, dev_nodes=given.nodes)
    try:
        election = _election(given, controllers) if given.leader_elect else None
    except ValueError as error:
        parser.error(str(error))
    return Settings(*common, given.kubeconfig, given.use_service_account_credentials, election)
