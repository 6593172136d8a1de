"""`pyinformer new`."""

import argparse
import keyword
import re
import sys
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,48}[a-z0-9])?")


def _module_of(name: str) -> str:
    return name.replace("-", "_")


def _directory(text: str) -> Path:
    name = Path(text).name
    if not _NAME.fullmatch(name):
        raise argparse.ArgumentTypeError(
            f"{name!r} must be up to 50 lower-case letters, digits and '-', such as web-operator"
        )
    module = _module_of(name)
    taken = {*keyword.kwlist, *sys.stdlib_module_names, *packages_distributions()}
    if module in taken | {"conftest", "pyinformer", "setup"}:
        raise argparse.ArgumentTypeError(f"Python uses the name {module!r}; try {name}-operator")
    return Path(text)


def add_to(commands: Any) -> None:
    summary = "write a small operator with its test, in a new directory"
    parser = commands.add_parser("new", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("directory", type=_directory, metavar="NAME", help="such as web-operator")
    parser.set_defaults(run=_run)


def _run(given: argparse.Namespace) -> int:
    directory: Path = given.directory
    module = _module_of(directory.name)
    values = {"name": directory.name, "module": module, "version": version("pyinformer")}
    try:
        directory.mkdir(parents=True)
        for template in files("pyinformer.cli").joinpath("project").iterdir():
            path = directory / template.name.removesuffix(".in").replace("MODULE", module)
            path.write_text(Template(template.read_text()).substitute(values))
    except OSError as error:
        print(f"pyinformer new: cannot create {error.filename}: {error.strerror}", file=sys.stderr)
        return 1
    print(f"Wrote {directory / module}.py and its test. Run pytest in {directory}.")
    return 0
