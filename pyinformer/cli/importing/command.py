"""The flags of `pyinformer import`, and reading CRDs from files and from the cluster."""

import argparse
import os.path
import re
import signal
import sys
from pathlib import Path
from typing import Any

from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli.arguments import add_cluster_arguments
from pyinformer.cli.importing.classes import module_for
from pyinformer.cli.importing.crds import Crd, crds_in
from pyinformer.cli.importing.editable import editable_module_for
from pyinformer.cli.process import run_command
from pyinformer.client import Client, NotFound
from pyinformer.client.manifest_files import MAX_BYTES

_NAME = "pyinformer import"
_CRD_NAME = re.compile(r"[a-z][-a-z0-9]*(\.[-a-z0-9]+){2,}")
_FILE_ENDINGS = ".yaml", ".yml", ".json"


def add_to(commands: Any) -> None:
    summary = "print a module of typed classes for CRDs"
    parser = commands.add_parser("import", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="FILE|NAME",
        help="YAML or JSON that holds CRDs, - for standard input, or the name of a CRD in the "
        "cluster, such as certificates.cert-manager.io",
    )
    parser.add_argument(
        "--editable",
        action="store_true",
        help="for a CRD of your own: write classes that replace it, and give exactly the same CRD",
    )
    add_cluster_arguments(parser)
    parser.set_defaults(run=_run)


def _is_crd_name(source: str) -> bool:
    is_file = source.endswith(_FILE_ENDINGS) or os.path.isfile(source)  # noqa: PTH113
    return not is_file and bool(_CRD_NAME.fullmatch(source))


def _read(source: str) -> list[Crd]:
    if source == "-":
        return crds_in(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    try:
        with Path(source).open("rb") as file:
            return crds_in(file.read(MAX_BYTES + 1), source)
    except OSError as error:
        message = f"cannot read {source}: {error.strerror}"
        if isinstance(error, FileNotFoundError) and not source.endswith(_FILE_ENDINGS):
            message += "; give a file, or a CRD's full name such as certificates.cert-manager.io"
        raise ValueError(message) from None


async def _fetch(given: argparse.Namespace, names: list[str]) -> list[Crd]:
    crds = []
    async with Client.connect(kubeconfig=given.kubeconfig, context=given.context) as client:
        for name in names:
            try:
                found = await client.get(CustomResourceDefinition, name)
            except NotFound:
                raise ValueError(f"{name} is neither a file nor a CRD in the cluster") from None
            crds += crds_in(found.to_json(), name)
    return crds


def _run(given: argparse.Namespace) -> int:
    sources = list(dict.fromkeys(given.sources))
    names = [source for source in sources if _is_crd_name(source)]
    fetched: list[Crd] = []

    async def fetch() -> None:
        fetched.extend(await _fetch(given, names))

    try:
        crds = [crd for source in sources if source not in names for crd in _read(source)]
        if names and (code := run_command(_NAME, fetch, (ValueError,))):
            return code
        if names and not fetched:  # `run_command` counts an interruption as success.
            raise KeyboardInterrupt
        if not crds and not fetched:
            where = ", ".join("standard input" if each == "-" else each for each in sources)
            raise ValueError(f"there is no CustomResourceDefinition in {where}")
        module = (editable_module_for if given.editable else module_for)([*crds, *fetched])
    except ValueError as error:
        print(f"{_NAME}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    sys.stdout.buffer.write(module.encode())  # Python source is UTF-8 in any locale.
    return 0
