"""Runs a command whose control planes use the current etcd, which is built first if need be.

Usage: python -m tools.servers [--custom-kinds] COMMAND [ARGUMENT...]
"""

import argparse
import os
import sys

from pyinformer.testing import ControlPlaneError
from tools.servers.building import variables

parser = argparse.ArgumentParser(prog="tools.servers", allow_abbrev=False)
parser.add_argument(
    "--custom-kinds", action="store_true", help="also serve custom kinds with the newest release"
)
parser.add_argument("command")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
given = parser.parse_args()
try:
    chosen = variables(lambda text: print(f"· {text}", flush=True), custom_kinds=given.custom_kinds)
    os.execvpe(given.command, [given.command, *given.arguments], {**os.environ, **chosen})
except ControlPlaneError as error:
    sys.exit(str(error))
except OSError as error:
    sys.exit(f"cannot run {given.command}: {error}")
