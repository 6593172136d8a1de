"""From the command line and the `--config` file to checked settings."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from kcm import catalogue
from kcm.catalogue import cloud
from kcm.catalogue.entry import Entry
from kcm.options import Options, config_file, go_flags, process
from kcm.options.flag_types import add_flags
from pyinformer.runtime import LeaderElection

GO_NAME = "kube-controller-manager"
"""Run under this name, kcm also opens the Go binary's port by default."""

_NOT_FOR_DEV = (
    process.ConnectionOptions,
    process.ElectionOptions,
    process.ServingOptions,
    process.ShadowOptions,
)


@dataclass(frozen=True)
class Settings:
    """The options, and what follows from them."""

    options: Options
    controllers: Sequence[Entry]
    leader_election: LeaderElection | None
    warnings: Sequence[str]
    is_dev: bool


def _parser(is_dev: bool) -> argparse.ArgumentParser:
    names = f"The controllers are: {', '.join(entry.alias for entry in catalogue.CATALOGUE)}."
    if is_dev:
        description = "Run a local control plane, simulated nodes and kcm until Ctrl-C."
        parser = argparse.ArgumentParser("kcm dev", None, description, names, allow_abbrev=False)
    else:
        parser = argparse.ArgumentParser(
            "kcm",
            usage="kcm [FLAG ...]",
            description="Run Kubernetes' built-in controllers against a cluster.",
            epilog=f"{names} {GO_NAME}'s other flags are accepted with a warning, or refused with "
            "a reason. 'kcm dev' starts a local cluster to try it on.",
            allow_abbrev=False,
        )
        choices = ["true", "false", "raw"]
        parser.add_argument("--version", nargs="?", const="true", choices=choices, help="and exit")
    for group in Options.__bases__:
        if group not in (_NOT_FOR_DEV if is_dev else [process.DevOptions]):
            add_flags(parser, group)
    go_flags.add_flags(parser)
    return parser


def _as_argparse_takes(arguments: Sequence[str]) -> list[str]:
    """Rewrites Go's flag syntax for argparse.

    Go reads `_` in a flag's name as `-`, and accepts a `--controllers` value that starts with `-`.
    """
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
    except argparse.ArgumentError as error:  # The command line alone was valid.
        parser.error(f"{given.config}: {error}")


def _options(given: argparse.Namespace, is_dev: bool) -> Options:
    values = vars(given).copy()
    values.pop("version", None)
    others = go_flags.take_from(values)
    # The cluster of `kcm dev` is new, so it has no other manager.
    stated: dict[str, Any] = {"leader_elect": False} if is_dev else {}
    for name, value in values.items():
        if value is not None:
            stated[name] = tuple(value) if isinstance(value, list) else value
    return Options(**stated, go_flags=others)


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


def _election(options: Options, controllers: Sequence[Entry]) -> LeaderElection:
    role = "cloud" if set(controllers) <= set(cloud.ENTRIES) else "kube"
    return LeaderElection(
        options.leader_elect_resource_name or f"{role}-controller-manager",
        namespace=options.leader_elect_resource_namespace or process.LEASE_NAMESPACE,
        lease_duration=options.leader_elect_lease_duration,
        renew_deadline=options.leader_elect_renew_deadline,
        retry_period=options.leader_elect_retry_period,
    )


def _settings(options: Options, program: str, is_dev: bool) -> Settings:
    """Raises ValueError if the options do not go together."""
    for refusal in go_flags.refusals(options.go_flags):
        raise ValueError(refusal)
    chosen = ["*"] if options.controllers is None else options.controllers
    try:
        controllers = catalogue.select(chosen)
    except ValueError as error:
        raise ValueError(f"argument --controllers: {error}") from None
    warnings = [*go_flags.warnings(options.go_flags), *catalogue.warnings(chosen)]
    warnings += [f"no controller reads the feature gate {name}" for name in options.feature_gates]
    if options.shadow:
        options, more = _as_a_shadow(options)
        warnings += more
    options = replace(options, secure_port=_secure_port(options, program))
    election = _election(options, controllers) if options.leader_elect else None
    if bool(options.tls_cert_file) != bool(options.tls_private_key_file):
        raise ValueError("--tls-cert-file and --tls-private-key-file must be given together")
    return Settings(options, controllers, election, warnings, is_dev)


def parse(arguments: Sequence[str], program: str = "kcm") -> Settings:
    """Exits with status 2 and a message if the arguments are wrong."""
    is_dev = list(arguments[:1]) == ["dev"]
    parser, program = _parser(is_dev), "kcm" if is_dev else program
    given = _parse_with_file(parser, _as_argparse_takes(arguments[is_dev:]))
    if not is_dev and given.version in ("true", "raw"):
        print(f"kcm {version('pyinformer')}")
        parser.exit()
    try:
        return _settings(_options(given, is_dev), program, is_dev)
    except ValueError as error:
        parser.error(str(error))
