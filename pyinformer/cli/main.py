"""The `pyinformer` command."""

import argparse
import logging
from importlib.metadata import version

from pyinformer.cli import record
from pyinformer.cli.process import configure_logging


def main() -> int:
    parser = argparse.ArgumentParser("pyinformer", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('pyinformer')}")
    record.add_to(parser.add_subparsers(required=True, metavar="COMMAND"))
    arguments = parser.parse_args()
    configure_logging(logging.WARNING)
    code: int = arguments.run(arguments)
    return code
