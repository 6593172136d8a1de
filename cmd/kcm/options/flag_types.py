"""Declaring a flag as a dataclass field, and parsing its values as the Go binary does."""

import argparse
import math
from collections.abc import Callable
from dataclasses import field, fields
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, TypeVar

from kcm_controllers.common.durations import parse_duration

V = TypeVar("V")
N = TypeVar("N", int, float)

Networks = tuple[IPv4Network | IPv6Network, ...]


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


def number(kind: type[N], least: float, most: float = math.inf) -> Callable[[str], N]:
    def number(text: str) -> N:
        if not least <= (value := kind(text)) <= most or value == math.inf:
            limit = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limit}, not {text}")
        return value

    return number


def duration(text: str) -> float:
    """A duration of zero or more, in seconds."""
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if seconds < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, as {text} is")
    return seconds


def period(text: str) -> float:
    """A duration above zero, in seconds."""
    if not (seconds := duration(text)):
        raise argparse.ArgumentTypeError("must be longer than zero")
    return seconds


def networks(text: str) -> Networks:
    """No range, one range, or one of each IP family."""
    parts = [part.strip() for part in text.split(",")] if text.strip() else []
    try:
        if not all("/" in part for part in parts):
            raise ValueError
        found = tuple(ip_network(part, strict=False) for part in parts)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a CIDR such as 10.244.0.0/16") from None
    if len({network.version for network in found}) < len(found):
        raise argparse.ArgumentTypeError("at most one IPv4 range and one IPv6 range may be given")
    return found


def optional_file(text: str) -> Path | None:
    """An empty name gives None, since kubeadm passes one for a file that it does not have."""
    return Path(text) if text else None


def words(text: str) -> tuple[str, ...]:
    """A comma-separated list."""
    return tuple(word.strip() for word in text.split(",") if word.strip())
