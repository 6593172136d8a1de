"""The values of `--feature-gates` and `--emulated-version`. The errors are the Go binary's."""

import argparse
import re

from kcm.options.flag_types import boolean, words
from kcm.releases import NEWEST, OLDEST
from kcm.releases.gates import GateSetting


def _check_component(name: str) -> None:
    if name.strip() not in ("", "kube"):
        raise argparse.ArgumentTypeError(f"component not registered: {name.strip()}")


def gate_settings(text: str) -> tuple[GateSetting, ...]:
    settings = []
    for word in words(text):
        prefixed, equals, value = word.partition("=")
        component, _, name = prefixed.strip().rpartition(":")
        _check_component(component)
        if not equals:
            raise argparse.ArgumentTypeError(f"missing bool value for {name}")
        try:
            settings.append(GateSetting(name, boolean(value.strip())))
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentTypeError(f"invalid value of {word}, err: {error}") from None
    return tuple(settings)


def release(text: str) -> int | None:
    """The minor version in `1.36` or `kube=1.36`, or None if `text` is empty."""
    found = []
    for word in words(text):
        component, _, version = (part.strip() for part in word.rpartition("="))
        _check_component(component)
        if not (parts := re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})(\.[0-9]{1,4})?", version)):
            raise argparse.ArgumentTypeError(f'could not parse "{version}" as version')
        if parts[3] not in (None, ".0"):
            raise argparse.ArgumentTypeError(f"patch version not allowed, got: kube={version}")
        if parts[1] != "1" or not OLDEST <= int(parts[2]) <= NEWEST:
            raise argparse.ArgumentTypeError(f"{version} is not between [1.{OLDEST}, 1.{NEWEST}]")
        found.append(int(parts[2]))
    if len(found) > 1:
        first, second, *_ = found
        raise argparse.ArgumentTypeError(
            f"duplicate version flag, kube=1.{first} and kube=1.{second}"
        )
    return found[0] if found else None
