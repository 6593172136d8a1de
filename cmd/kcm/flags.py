"""The command line."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from kcm import catalogue, config_file, election_flags, go_flags
from kcm.catalogue.entry import Entry
from kcm.feature_gates import idle_gates
from kcm.flag_types import BOOLEAN, number, optional_file, period, words
from kcm.serving import flags as serving_flags
from kcm.shadow import flags as shadow_flags
from pyinformer.runtime import LeaderElection

GO_NAME = "kube-controller-manager"
"""Run under this name, kcm also has the Go binary's defaults for the Lease and the port."""

_MOST_NODES = 5000


@dataclass(frozen=True)
class Settings:
    controllers: Sequence[Entry]
    qps: float
    burst: int
    verbosity: int
    given: argparse.Namespace
    """Every flag, for the parts that have some of their own."""
    warnings: Sequence[str]
    kubeconfig: Path | None = None
    use_service_account_credentials: bool = False
    master: str | None = None
    leader_election: LeaderElection | None = None
    dev_nodes: int | None = None
    """Set for `kcm dev`."""
    shadow: bool = False


def _dev_parser() -> argparse.ArgumentParser:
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
    _add_common_flags(parser)
    return parser


def _cluster_parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kcm",
        usage="kcm [FLAG ...]",
        description="Run Kubernetes' built-in controllers against a cluster.",
        epilog=f"{GO_NAME}'s other flags are accepted with a warning, or refused with a reason. "
        "'kcm dev' starts a local cluster to try it on.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", nargs="?", const="true", choices=["true", "false", "raw"], help="and exit")
    add(
        "--kubeconfig",
        type=optional_file,
        metavar="FILE",
        help="default: KUBECONFIG, then ~/.kube/config, then the pod's service account",
    )
    add("--master", metavar="URL", help="the API server, in place of the kubeconfig's")
    add(
        "--use-service-account-credentials",
        **BOOLEAN,
        default=False,
        help="run each controller as its own service account in kube-system",
    )
    _add_common_flags(parser)
    election_flags.add_flags(parser)
    serving_flags.add_flags(parser)
    shadow_flags.add_flags(parser)
    if program == GO_NAME:
        parser.set_defaults(leader_elect=True)
    return parser


def _add_common_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="the same settings as YAML; flags win")
    aliases = ", ".join(entry.alias for entry in catalogue.CATALOGUE)
    add(
        "--controllers",
        type=words,
        action="extend",
        metavar="LIST",
        help=f"'*' for all (default), 'name' for one, '-name' to leave one out. Names: {aliases}",
    )
    add(
        "--kube-api-qps",
        type=number(float, 0.001),
        default=20,
        metavar="N",
        help="requests a second for each controller (default: 20)",
    )
    add(
        "--kube-api-burst",
        type=number(int, 1),
        default=30,
        metavar="N",
        help="requests at once for each controller (default: 30)",
    )
    add(
        "--min-resync-period",
        type=period,
        default="12h",
        metavar="DURATION",
        help="everything is reconciled again after one to two times this (default: 12h)",
    )
    add(
        "--feature-gates",
        type=idle_gates,
        action="extend",
        default=[],
        metavar="LIST",
        help="accepted where they leave the controllers as 1.34 has them by default",
    )
    add("--logging-format", choices=["text", "json"], default="text")
    add("-v", "--v", type=number(int, 0), default=0, metavar="N", help="4 and up: debug logging")
    catalogue.add_flags(parser)
    go_flags.add_flags(parser)


def _as_argparse_takes(arguments: Sequence[str]) -> list[str]:
    """Go reads `_` in a flag's name as `-`, and a list that begins with `-name` as a value."""
    rest = (re.sub(r"^--[^=]*", lambda name: name[0].replace("_", "-"), a) for a in arguments)
    return [f"{a}={next(rest, '')}" if a == "--controllers" else a for a in rest]


def _parse_with_file(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    given = parser.parse_args(arguments)
    if given.config is None:
        return given
    try:
        from_file = config_file.arguments_in(given.config, parser._option_string_actions)
    except ValueError as error:
        parser.error(f"argument --config: {error}")
    # A list on the command line replaces the file's, and does not add to it.
    named = {argument.partition("=")[0] for argument in arguments}
    earlier = [f"{flag}={value}" for flag, value in from_file.items() if flag not in named]
    parser.exit_on_error = False
    try:
        return parser.parse_args([*earlier, *arguments])
    except argparse.ArgumentError as error:  # The command line has passed on its own.
        parser.error(f"{given.config}: {error}")


def parse(arguments: Sequence[str], program: str = "kcm") -> Settings:
    """Exits with status 2 and a message if the arguments are wrong."""
    dev = list(arguments[:1]) == ["dev"]
    parser = _dev_parser() if dev else _cluster_parser(program)
    given = _parse_with_file(parser, _as_argparse_takes(arguments[dev:]))
    if not dev and given.version in ("true", "raw"):
        print(f"kcm {version('pyinformer')}")
        parser.exit()
    for refusal in go_flags.refusals(given):
        parser.error(refusal)
    chosen = ["*"] if given.controllers is None else given.controllers
    try:
        controllers = catalogue.select(chosen)
    except ValueError as error:
        parser.error(f"argument --controllers: {error}")
    warnings = [*go_flags.warnings(given), *catalogue.warnings(chosen)]
    warnings += [f"no controller reads the feature gate {name}" for name in given.feature_gates]
    common = controllers, given.kube_api_qps, given.kube_api_burst, given.v, given, warnings
    if dev:
        return Settings(*common, dev_nodes=given.nodes)
    warnings += shadow_flags.settle(given)
    if program == GO_NAME and given.secure_port is None:
        given.secure_port = serving_flags.PORT
    try:
        election = election_flags.election(given, controllers) if given.leader_elect else None
        serving_flags.settle(given)
    except ValueError as error:
        parser.error(str(error))
    credentials = given.kubeconfig, given.use_service_account_credentials
    return Settings(*common, *credentials, given.master or None, election, shadow=given.shadow)
