"""From the command line and the `--config` file to checked settings."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from kcm import catalogue
from kcm.options import Options, config_file, go_flags, process
from kcm.options.flag_types import add_flags, boolean
from kcm.settings import GO_NAME, Settings, settings_from

_NOT_FOR_DEV = (
    process.ConnectionOptions,
    process.ElectionOptions,
    process.MetricsOptions,
    process.ServingOptions,
    process.ShadowOptions,
)


def _version(text: str) -> str:
    """The Go binary also takes a version, which changes only its log and its user agent."""
    if text == "raw" or re.fullmatch(r"v1\.\d+\.\d+([-+][-+.\w]+)?", text):
        return text
    return "true" if boolean(text) else "false"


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
        parser.add_argument("--version", nargs="?", const="true", type=_version, help="and exit")
    for group in Options.__bases__:
        if group not in (_NOT_FOR_DEV if is_dev else [process.DevOptions]):
            add_flags(parser, group)
    go_flags.add_flags(parser)
    return parser


def _as_argparse_takes(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    """Rewrites Go's flag syntax for argparse.

    Go reads `_` in a flag's name as `-`, and takes the next argument for a flag's value even if it
    starts with `-`. It passes over empty arguments and a last `--`.
    """
    result, rest = [], iter(arguments)
    for argument in filter(None, rest):
        name, equals, value = argument.partition("=")
        name = name.replace("_", "-") if name.startswith("--") else name
        action = parser._option_string_actions.get(name)
        takes_the_next = action is not None and action.nargs is None and not equals
        if takes_the_next and (following := next(rest, None)) is not None:
            result.append(f"{name}={following}")
        elif name == "--help" and equals:
            result += [] if value.lower() in ("false", "f", "0") else [name]
        else:
            result.append(name + equals + value)
    return result[:-1] if result[-1:] == ["--"] else result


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
    kept = {flag: values for flag, values in from_file.items() if flag not in named}
    earlier = [f"{flag}={value}" for flag, values in kept.items() for value in values]
    parser.exit_on_error = False
    try:
        given = parser.parse_args([*earlier, *arguments])
    except argparse.ArgumentError as error:  # The command line alone was valid.
        parser.error(f"{given.config}: {error}")
    if "--feature-gates" in kept:
        given.feature_gates = [replace(each, is_from_file=True) for each in given.feature_gates]
    return given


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


def parse(arguments: Sequence[str], program: str = "kcm") -> Settings:
    """Exits with status 2 and a message if the arguments are wrong."""
    is_dev = list(arguments[:1]) == ["dev"]
    parser, program = _parser(is_dev), "kcm" if is_dev else program
    given = _parse_with_file(parser, _as_argparse_takes(parser, arguments[is_dev:]))
    if not is_dev and given.version in ("true", "raw"):
        print(f"kcm {version('pyinformer')}")
        parser.exit()
    try:
        return settings_from(_options(given, is_dev), program, is_dev)
    except ValueError as error:
        parser.error(str(error))
