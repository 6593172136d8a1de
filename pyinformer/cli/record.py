"""`pyinformer record`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pyinformer.api import ResourceType, Selector
from pyinformer.api.selectors import narrowing
from pyinformer.cli.arguments import add_cluster_arguments
from pyinformer.cli.process import run_command
from pyinformer.client import Client, Discovery
from pyinformer.client.discovery import kind_named


def _selector(text: str) -> Selector:
    try:
        return narrowing(Selector, text, "it")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _namespace(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("it is empty; to record all namespaces, omit it")
    return text


def _seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def add_to(commands: Any) -> None:
    summary = "save the objects of some kinds, and every change to them, for a replay"
    parser = commands.add_parser("record", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("kinds", nargs="+", metavar="KIND", help="such as pods or deployments.apps")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="a new file"
    )
    parser.add_argument("-n", "--namespace", type=_namespace, help="default: all")
    parser.add_argument("-l", "--selector", type=_selector, help="a label selector")
    parser.add_argument("--seconds", type=_seconds, metavar="N", help="default: until Ctrl-C")
    parser.add_argument(
        "--keep-values",
        action="store_true",
        help="keep env values, commands, ConfigMaps, annotations and custom resources' text",
    )
    add_cluster_arguments(parser)
    parser.set_defaults(run=_run)


def find_kinds(words: list[str], discovery: Discovery) -> list[ResourceType]:
    named = (kind_named(word, discovery) for word in ",".join(words).lower().split(","))
    return list(dict.fromkeys(named))


def _run(given: argparse.Namespace) -> int:
    from pyinformer.testing.replay.recorder import record

    async def main() -> None:
        async with Client.connect(kubeconfig=given.kubeconfig, context=given.context) as client:
            await record(
                client,
                find_kinds(given.kinds, await client.discover()),
                given.output,
                namespace=given.namespace,
                selector=given.selector or "",
                keep_values=given.keep_values,
                seconds=given.seconds,
                progress=lambda step: print(step, file=sys.stderr),
            )

    return run_command("pyinformer record", main, (ValueError,))
