"""Declaring a flag as a dataclass field, and parsing its values as the Go binary does."""

import argparse
import csv
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any, TypeVar

from kcm_controllers.common.cidrs import parse_cidr
from kcm_controllers.common.durations import parse_duration

V = TypeVar("V")

_SHORTEST_INTERVAL = 0.1


class Networks(tuple[IPv4Network | IPv6Network, ...]):
    """The ranges that a flag names. As in Go, a `mistake` matters only if the flag is used."""

    mistake = ""


def flag(
    parse: Callable[[str], V], default: str, meaning: str = "", metavar: str = "", **options: Any
) -> V:
    """A field that is set by the flag of its name. `default` is written as on the command line.

    `options` go to `add_argument`. A list that is given several times has `action="extend"`.
    """
    shown = f"{meaning} (default: {default})".lstrip() if default else meaning
    return field(default=parse(default), metadata=_keywords(parse, shown, metavar, options))


def optional_flag(
    parse: Callable[[str], V], meaning: str, metavar: str = "", **options: Any
) -> V | None:
    """Like `flag`, for a field that is None unless its flag is given."""
    return field(default=None, metadata=_keywords(parse, meaning, metavar, options))


def _keywords(parse: Any, meaning: str, metavar: str, options: dict[str, Any]) -> dict[str, Any]:
    if parse is boolean:
        return {**BOOLEAN, "help": meaning}
    usual = {
        duration: "DURATION",
        period: "DURATION",
        interval: "DURATION",
        optional_file: "FILE",
        words: "LIST",
        str: "NAME",
    }
    return {"type": parse, "help": meaning, "metavar": metavar or usual.get(parse, "N"), **options}


def add_flags(parser: argparse.ArgumentParser, group: type[Any]) -> None:
    """Adds a flag for each field of `group`, with its docstring as their title."""
    add = parser.add_argument_group((group.__doc__ or "").rstrip(".")).add_argument
    for each in fields(group):
        short = ["-v"] if each.name == "v" else []
        add(*short, f"--{each.name.replace('_', '-')}", **each.metadata)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


BOOLEAN: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
"""Keywords of `add_argument`, for a flag that is true when it stands alone."""


@dataclass(frozen=True)
class Integer:
    """Parses a whole number. As in Go, a leading zero makes it octal, and `0x` hexadecimal."""

    least: float = -math.inf
    most: float = math.inf

    def __call__(self, text: str) -> int:
        digits = re.sub(r"^([-+]?)0(?=[0-7_]+$)", r"\g<1>0o", text)
        try:
            value = int(digits, 10 if digits.lstrip("+-").isdecimal() else 0)
        except ValueError:
            raise argparse.ArgumentTypeError(f"invalid number: {text!r}") from None
        if not self.least <= value <= self.most:
            least, most = self.least, self.most
            limit = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limit}, not {text}")
        return value


integer = Integer()


def real(text: str) -> float:
    try:
        return float.fromhex(text) if "x" in text.lower() else float(text)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"invalid number: {text!r}") from None


def rate(text: str) -> float:
    """A number of things a second. Below zero is as zero."""
    return max(0.0, real(text))


def duration(text: str) -> float:
    """A duration in seconds. Below zero is as zero, which is how the Go binary's timers take it."""
    try:
        return max(0.0, parse_duration(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def period(text: str) -> float:
    """A duration above zero, in seconds."""
    if not (seconds := duration(text)):
        raise argparse.ArgumentTypeError("must be longer than zero")
    return seconds


def interval(text: str) -> float:
    """The pause of a loop. At zero the Go binary never pauses, which kcm cannot afford."""
    return duration(text) or _SHORTEST_INTERVAL


def networks(text: str) -> Networks:
    """No range, one range, or one of each IP family."""
    found, mistake = [], ""
    for part in words(text):
        try:
            if "/" not in part:
                raise ValueError
            found.append(parse_cidr(part))
        except ValueError:
            mistake = f"{part!r} is not a CIDR such as 10.244.0.0/16"
    if len({network.version for network in found}) < len(found):
        mistake = "at most one IPv4 range and one IPv6 range may be given"
    result = Networks(found)
    result.mistake = mistake
    return result


def optional_file(text: str) -> Path | None:
    """An empty name gives None, since kubeadm passes one for a file that it does not have."""
    return Path(text) if text else None


def words(text: str) -> tuple[str, ...]:
    """A comma-separated list. As in Go, it is a line of CSV, so a word may be quoted."""
    try:
        rows = list(csv.reader(text.splitlines(), skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list: {error}") from None
    return tuple(word.strip() for row in rows for word in row if word.strip())
