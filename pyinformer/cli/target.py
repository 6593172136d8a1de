"""Finding the manager that `MODULE:NAME` stands for."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import NamedTuple

from pyinformer.api import Selector
from pyinformer.cli.arguments import namespace_name
from pyinformer.runtime import Manager
from pyinformer.runtime.checks import checked_namespace_selector


class TargetError(Exception):
    pass


class Target(NamedTuple):
    manager: Manager
    module: str
    attribute: str


def _selector(text: str) -> Selector:
    try:
        return checked_namespace_selector(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="MODULE[:NAME]",
        help="a module or a .py file, and the Manager in it (default: manager)",
    )
    parser.set_defaults(watch_namespace=None, watch_namespace_selector=None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the target, and the flags that limit its manager to some namespaces."""
    add_target(parser)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--watch-namespace",
        type=namespace_name,
        action="append",
        metavar="NAME",
        help="limit the caches to this namespace; repeat it for several",
    )
    scope.add_argument(
        "--watch-namespace-selector",
        type=_selector,
        metavar="SELECTOR",
        help="limit the caches to the namespaces with these labels, such as team=x",
    )


def no_module(name: str) -> TargetError:
    return TargetError(f"there is no module {name!r} here or among those installed")


def locate(text: str) -> tuple[str, Path]:
    """Adds the module's directory to `sys.path`, and returns its name and that directory."""
    name, directory = text.partition(":")[0], Path()
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise TargetError(f"there is no file {name!r}")
        if "." in Path(name).stem:
            raise TargetError(f"Python cannot import {name}; rename it without the extra '.'")
        directory, name = Path(name).parent, Path(name).stem
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise TargetError(f"{text!r} is not of the form web:manager or web.py:manager")
    sys.path.insert(0, str(directory.absolute()))
    return name, directory


def load(given: argparse.Namespace) -> Target:
    """Imports the manager. An error in the user's module keeps its traceback."""
    name, directory = locate(given.target)
    attribute = given.target.partition(":")[2] or "manager"
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise no_module(name) from None
    manager = getattr(module, attribute, None)
    if not isinstance(manager, Manager):
        file, where = directory / f"{name}.py", getattr(module, "__file__", None) or name
        if file.is_file() and file.resolve() != Path(where).resolve():
            raise TargetError(f"another module is called {name!r}; rename {file}")
        others = [key for key, value in vars(module).items() if isinstance(value, Manager)]
        hint = f"; did you mean {name}:{others[0]}?" if others else ""
        raise TargetError(f"{where} has no Manager named {attribute!r}{hint}")
    if given.watch_namespace or given.watch_namespace_selector is not None:
        manager.spec.limit_to(None, given.watch_namespace, given.watch_namespace_selector)
    return Target(manager, name, attribute)
