"""The flags, the progress and the exit code of `pyinformer diff`."""

import argparse
import asyncio
import signal
import sys
import traceback
from functools import partial
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli import target
from pyinformer.cli.arguments import add_cluster_arguments
from pyinformer.cli.diff.definitions import compare_definition
from pyinformer.cli.diff.findings import Findings
from pyinformer.cli.diff.rehearsal import rehearse
from pyinformer.cli.diff.report import print_report
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.cli.diff.side_output import side_output
from pyinformer.cli.process import run_command
from pyinformer.client import Client
from pyinformer.runtime.crds import DefinitionError
from pyinformer.runtime.manager.spec import ManagerSpec

_NAME, _ERROR = "pyinformer diff", 2
_PROGRESS_SECONDS = 5


def add_to(commands: Any) -> None:
    summary = "show what a manager would change in a cluster, and write nothing"
    parser = commands.add_parser("diff", help=summary, description=summary, allow_abbrev=False)
    target.add_arguments(parser)
    add_cluster_arguments(parser)
    add = parser.add_argument
    add("--qps", type=float, default=500, metavar="N", help="dry runs a second (default: 500)")
    add("-o", "--output", choices=["text", "json"], default="text")
    parser.set_defaults(run=partial(_run, parser))


def _run(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    secrets = SecretValues()
    with side_output(secrets):
        outcome = _find_or_fail(parser, given, secrets)
    if isinstance(outcome, int):
        return outcome
    if given.output == "json":
        print(msgspec.json.format(msgspec.json.encode(outcome)).decode())
    else:
        print_report(outcome)
    return outcome.exit_code


def _find_or_fail(
    parser: argparse.ArgumentParser, given: argparse.Namespace, secrets: SecretValues
) -> Findings | int:
    """Exit code 1 means that there are changes, so no failure may end with it."""
    try:
        return _find(parser, given, secrets)
    except (target.TargetError, DefinitionError) as error:
        print(f"{_NAME}: {error}", file=sys.stderr)
    except SystemExit as ended:  # Operators often exit over a missing setting.
        if isinstance(ended.code, str):
            print(f"{_NAME}: {ended.code}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return _ERROR


def _find(
    parser: argparse.ArgumentParser, given: argparse.Namespace, secrets: SecretValues
) -> Findings | int:
    """Returns an exit code if the run did not get to its end."""
    spec = target.load(given).manager.spec
    try:
        client = Client.connect(
            kubeconfig=given.kubeconfig, context=given.context, qps=given.qps, user_agent=spec.name
        )
    except ValueError as error:
        parser.error(str(error))
    crds, found = spec.definitions_of([*spec.own_kinds, *spec.undecided_kinds]), []

    async def main() -> None:
        async with client:
            found.append(await _compare(spec, crds, client, secrets))

    if run_command(_NAME, main):
        return _ERROR
    return found[0] if found else 128 + signal.SIGINT


async def _compare(
    spec: ManagerSpec, crds: list[CustomResourceDefinition], client: Client, secrets: SecretValues
) -> Findings:
    findings, console = Findings(), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    converted = {
        (kind.resource_type.group, kind.resource_type.kind) for kind, _ in spec.conversions
    }
    # Rich would wrap what the operator prints, and a secret value that is split is not found.
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with bar:
        lines = asyncio.create_task(_print_progress(bar))
        try:
            for crd in crds:
                converts = (crd.spec.group, crd.spec.names.kind) in converted
                advance = partial(bar.advance, bar.add_task(crd.name, total=None))
                await compare_definition(client, crd, converts, findings, advance)
            await rehearse(spec, client, findings, bar, secrets)
        finally:
            lines.cancel()
    findings.sort()
    return findings


async def _print_progress(bar: Progress) -> None:
    """A log gets a line now and then, in place of the bars."""
    while bar.disable:
        await asyncio.sleep(_PROGRESS_SECONDS)
        for task in bar.tasks[-1:]:
            total = "" if task.total is None else f" of {task.total:,.0f}"
            print(f"{task.description}: {task.completed:,.0f}{total} objects", file=sys.stderr)
