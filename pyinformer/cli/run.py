"""`pyinformer run`."""

import argparse
import logging
from functools import partial
from typing import Any

from pyinformer.cli import target
from pyinformer.cli.arguments import (
    add_cluster_arguments,
    add_sharding_arguments,
    namespace_name,
    path,
    sharding_from,
)
from pyinformer.cli.process import configure_logging, run_command
from pyinformer.client import Client
from pyinformer.runtime import LeaderElection, Serving
from pyinformer.runtime.serving import HEALTH_PORT, TRACE_PORT, WEBHOOK_PORT, ServingError

_OFF, _WITH_HEALTH = "off", "health"


def add_to(commands: Any) -> None:
    summary = "run a manager until SIGTERM or Ctrl-C"
    parser = commands.add_parser("run", help=summary, description=summary, allow_abbrev=False)
    target.add_arguments(parser)
    add_cluster_arguments(parser)
    add = parser.add_argument
    add("--qps", type=float, default=20, metavar="N", help="for each controller (default: 20)")
    add("--burst", type=int, default=30, metavar="N", help="requests at once (default: 30)")
    add("--leader-elect", action="store_true", help="work only while holding the manager's Lease")
    add(
        "--leader-elect-namespace",
        type=namespace_name,
        metavar="NAME",
        help="where the Leases are (default: the pod's or the context's namespace)",
    )
    add_sharding_arguments(parser)
    for flag, port, what in [
        ("--health-address", HEALTH_PORT, f"/healthz, /readyz and /metrics, or '{_OFF}'"),
        ("--trace-address", TRACE_PORT, f"what 'pyinformer explain' reads, or '{_OFF}'"),
        ("--webhook-address", WEBHOOK_PORT, "the webhooks"),
    ]:
        default = f"127.0.0.1:{port}"
        add(flag, default=default, metavar="HOST:PORT", help=f"{what} (default: {default})")
    add(
        "--webhook-certificates",
        type=path,
        metavar="DIRECTORY",
        help="holds tls.crt and tls.key; without it, webhooks are not served",
    )
    add(
        "--metrics-address",
        default=_WITH_HEALTH,
        metavar="HOST:PORT",
        help="serve /metrics here instead, with TLS and delegated authorization "
        f"(default: '{_WITH_HEALTH}', on the health address with neither)",
    )
    add(
        "--metrics-certificates",
        type=path,
        metavar="DIRECTORY",
        help="holds tls.crt and tls.key (default: a self-signed certificate)",
    )
    add("--log-format", choices=["text", "json"], default="text")
    add("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    parser.set_defaults(run=partial(_run, parser))


def _run(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    level = logging.getLevelNamesMapping()[given.log_level.upper()]
    configure_logging(level, json=given.log_format == "json")
    manager, module, _ = target.load(given)
    logging.getLogger(module.partition(".")[0]).setLevel(level)
    election = LeaderElection(namespace=given.leader_elect_namespace)
    sharding = sharding_from(parser, given, given.leader_elect_namespace)
    try:
        serving = Serving(
            health=None if given.health_address == _OFF else given.health_address,
            trace=None if given.trace_address == _OFF else given.trace_address,
            webhooks=given.webhook_address if given.webhook_certificates else None,
            certificates=given.webhook_certificates,
            metrics=None if given.metrics_address == _WITH_HEALTH else given.metrics_address,
            metrics_certificates=given.metrics_certificates,
        )
        client = Client.connect(
            kubeconfig=given.kubeconfig,
            context=given.context,
            qps=given.qps,
            burst=given.burst,
            user_agent=manager.name,
        )
    except ValueError as error:
        parser.error(str(error))

    async def main() -> None:
        async with client:
            elect = election if given.leader_elect and sharding is None else None
            await manager.run(client, leader_election=elect, serving=serving, sharding=sharding)

    return run_command("pyinformer run", main, (ServingError,))
