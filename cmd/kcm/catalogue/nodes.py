"""The controllers that look after nodes."""

import argparse

from kcm.catalogue.entry import Entry
from kcm.flag_types import networks, period

ENTRIES: tuple[Entry, ...] = ()


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("nodes").add_argument
    add(
        "--cluster-cidr",
        type=networks,
        default=(),
        metavar="CIDR[,CIDR]",
        help="the addresses of pods; for dual stack, one range of each family",
    )
    add(
        "--node-monitor-period",
        type=period,
        default="5s",
        metavar="DURATION",
        help="how often nodes are checked (default: 5s)",
    )
