"""The flags of `pyinformer dev`. `supervisor` runs the cluster, and `operator` as a subprocess."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from pyinformer.cli import target
from pyinformer.cli.process import run_command
from pyinformer.runtime import Serving
from pyinformer.runtime.serving import TRACE_PORT

_MAX_NODES = 5000


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text) <= _MAX_NODES):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_NODES}")
    return int(text)


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no file or directory {text!r}")
    return Path(text).resolve()


def _trace_address(text: str) -> str | None:
    try:
        return None if text == "off" else Serving(trace=text).trace
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    add = parser.add_argument
    add("--nodes", type=_count, default=3, metavar="N", help="simulated nodes (default: 3)")
    add(
        "--reload-on",
        type=_existing,
        action="append",
        default=[],
        metavar="PATH",
        help="also reload when this file, or any in this directory, changes; may be repeated",
    )
    add(
        "--trace-address",
        type=_trace_address,
        default=f"127.0.0.1:{TRACE_PORT}",
        metavar="HOST:PORT",
        help="what 'pyinformer explain' reads, or 'off' (default: %(default)s)",
    )
    add("--log-level", choices=["debug", "info", "warning", "error"], default="info")


def add_to(commands: Any) -> None:
    summary = "run a manager on a throwaway local cluster, and reload it when its files change"
    parser = commands.add_parser("dev", help=summary, description=summary, allow_abbrev=False)
    add_arguments(parser)
    parser.set_defaults(run=_run)


def _run(given: argparse.Namespace) -> int:
    # The other commands have no use for the local cluster, and must start without its imports.
    from pyinformer.cli.dev import sources, supervisor
    from pyinformer.testing import ControlPlaneError

    watched = sources.Sources.of(given.target, given.reload_on)
    arguments = sys.argv[sys.argv.index("dev") + 1 :]
    main = partial(supervisor.run, watched, given.nodes, arguments)
    return run_command("pyinformer dev", main, (ControlPlaneError, sources.WatchError))
