"""The flags of `pyinformer migrate`, and its exit code."""

import argparse
import signal
import sys
from functools import partial
from typing import Any

from pyinformer.cli import target
from pyinformer.cli.arguments import add_cluster_arguments
from pyinformer.cli.migrate.migration import Migration
from pyinformer.cli.process import run_command
from pyinformer.client import Client, KubernetesError
from pyinformer.runtime.crds import NotMigratable

_NAME = "pyinformer migrate"


def add_to(commands: Any) -> None:
    summary = "store the objects of a manager's CRDs in the storage version; trim storedVersions"
    parser = commands.add_parser("migrate", help=summary, description=summary, allow_abbrev=False)
    target.add_target(parser)
    add_cluster_arguments(parser)
    parser.add_argument(
        "--qps", type=float, default=50, metavar="N", help="requests a second (default: 50)"
    )
    parser.set_defaults(run=partial(_run, parser))


def _run(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    try:
        client = Client.connect(
            kubeconfig=given.kubeconfig,
            context=given.context,
            qps=given.qps,
            user_agent="pyinformer-migrate",
        )
    except ValueError as error:
        parser.error(str(error))
    manager = target.load(given).manager
    if not (crds := manager.definitions()):
        raise target.TargetError(f"the manager {manager.name!r} lists no kind of its own in crds=")
    codes: list[int] = []

    async def main() -> None:
        async with client:
            for crd in crds:
                try:
                    await Migration(client, crd).run()
                    codes.append(0)
                except (NotMigratable, KubernetesError) as error:
                    print(f"{_NAME}: {crd.name}: {error}", file=sys.stderr)
                    codes.append(1)

    if code := run_command(_NAME, main):
        return code
    if len(codes) < len(crds):  # `run_command` counts an interruption as success.
        print(f"{_NAME}: interrupted; run it again to finish", file=sys.stderr)
        return 128 + signal.SIGINT
    return max(codes)
