"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from kcm import catalogue

_MOST_NODES = 5000


@dataclass(frozen=True)
class Settings:
    controllers: Sequence[catalogue.Entry]
    qps: float
    burst: int
    verbosity: int
    kubeconfig: Path | None = None
    use_service_account_credentials: bool = False
    dev_nodes: int | None = None
    """Set for `kcm dev`."""


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


def _number(kind: type[float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most or value == math.inf:
            limit = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limit}, not {text}")
        return value

    return number


def _parser(dev: bool) -> argparse.ArgumentParser:
    if dev:
        parser = argparse.ArgumentParser(
            "kcm dev",
            description="Run a local control plane, simulated nodes and kcm until Ctrl-C.",
            allow_abbrev=False,
        )
        parser.add_argument(
            "--nodes",
            type=_number(int, 0, _MOST_NODES),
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
            type=_boolean,
            nargs="?",
            const=True,
            default=False,
            metavar="BOOL",
            help="run each controller as its own service account in kube-system",
        )
    aliases = ", ".join(entry.alias for entry in catalogue.CATALOGUE)
    parser.add_argument(
        "--controllers",
        action="append",
        metavar="LIST",
        help=f"'*' for all (default), 'name' for one, '-name' to leave one out. Names: {aliases}",
    )
    parser.add_argument(
        "--kube-api-qps",
        type=_number(float, 0.001),
        default=20,
        metavar="N",
        help="requests a second for each controller (default: 20)",
    )
    parser.add_argument(
        "--kube-api-burst",
        type=_number(int, 1),
        default=30,
        metavar="N",
        help="requests at once for each controller (default: 30)",
    )
    parser.add_argument(
        "-v", "--v", type=_number(int, 0), default=0, metavar="N", help="4 and up: debug logging"
    )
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
    common = controllers, given.kube_api_qps, given.kube_api_burst, given.v
    if dev:
        return Settings(*common, dev_nodes=given.nodes)
    return Settings(*common, given.kubeconfig, given.use_service_account_credentials)
