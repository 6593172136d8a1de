"""The kinds of value that a flag takes, written as for the Go binary."""

import argparse
import math
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any

from kcm_controllers.common.durations import parse_duration


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


BOOLEAN: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
"""Keywords of `add_argument`, for a flag that is true when it stands alone."""


def number(kind: type[float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most or value == math.inf:
            limit = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limit}, not {text}")
        return value

    return number


def duration(text: str) -> float:
    """In seconds; zero is allowed."""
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


def networks(text: str) -> tuple[IPv4Network | IPv6Network, ...]:
    """None, one, or one of each family."""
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
    """kubeadm passes an empty name for a file that it does not have."""
    return Path(text) if text else None


def words(text: str) -> list[str]:
    """A comma-separated list."""
    return [word.strip() for word in text.split(",") if word.strip()]
