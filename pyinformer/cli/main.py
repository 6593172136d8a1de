"""The `pyinformer` command."""

import argparse
import logging
import os
import signal
import sys
from importlib import import_module

from pyinformer.cli.process import configure_logging
from pyinformer.cli.target import TargetError
from pyinformer.runtime.crds import DefinitionError

_COMMANDS = "new", "dev", "run", "manifests", "diff", "migrate", "importing", "explain", "record"


def main() -> int:
    try:
        code = _main()
        sys.stdout.flush()
    except* BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would fail to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    return code


def _main() -> int:
    parser = argparse.ArgumentParser("pyinformer", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    # An operator would hold the other commands' modules in memory for as long as it runs.
    if not (is_run := sys.argv[1:2] == ["run"]):
        version = import_module("importlib.metadata").version("pyinformer")
        parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    for module in ["run"] if is_run else _COMMANDS:
        import_module(f"pyinformer.cli.{module}").add_to(commands)
    arguments = parser.parse_args()
    if arguments.command != "run":
        configure_logging(logging.WARNING)
    try:
        code: int = arguments.run(arguments)
    except (TargetError, DefinitionError) as error:
        print(f"pyinformer {arguments.command}: {error}", file=sys.stderr)
        return 1
    return code
