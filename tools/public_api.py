"""Describes the public API as JSON, and finds what a later version has broken of it.

    python tools/public_api.py COMMIT > tests/compatibility/release/api.json

The description is of the running code, so it covers names that are imported lazily, keywords that
a TypedDict declares, and the flags that the commands really parse.
"""

import argparse
import dataclasses
import inspect
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import tomllib
import typing
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

Description = dict[str, Any]
"""For each dotted name or command, what a program that uses it may rely on."""

ROOT = Path(__file__).parents[1]

_LAYERS = "api", "cache", "cli", "client", "runtime", "runtime.crds", "testing", "workqueue"
_PACKAGES = "pyinformer", *(f"pyinformer.{layer}" for layer in _LAYERS), "kcm_controllers.cloud"
_OURS = "pyinformer", "kcm_controllers"


def _signature(function: Any) -> Description:
    """`positional` lists names in order, with "" for a parameter that has no keyword."""
    positional, keywords, required = [], [], []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            keywords.append("*")
        elif each.kind is each.VAR_KEYWORD:
            is_declared = typing.get_origin(each.annotation) is typing.Unpack
            keywords += (
                typing.get_args(each.annotation)[0].__annotations__ if is_declared else ["**"]
            )
        else:
            name = "" if each.kind is each.POSITIONAL_ONLY else each.name
            if each.kind is not each.KEYWORD_ONLY:
                positional.append(name)
            keywords += filter(None, [name])
            if each.default is each.empty:
                required.append(name or f"argument {len(positional)}")
    is_async = inspect.iscoroutinefunction(function)
    return {"positional": positional, "keywords": keywords, "required": required, "async": is_async}


def _members(cls: type) -> Iterator[str]:
    for base in cls.__mro__:
        if base.__module__.startswith(_OURS):
            yield from vars(base)
            yield from inspect.get_annotations(base)
            # Attributes that the constructor sets are known only to its code.
            if code := getattr(vars(base).get("__init__"), "__code__", None):
                source = inspect.getsource(code) if Path(code.co_filename).is_file() else ""
                yield from (name for name in code.co_names if f"self.{name}" in source)


def _describe_class(name: str, cls: type) -> Iterator[tuple[str, Description]]:
    members = sorted({member for member in _members(cls) if not member.startswith("_")})
    # Other bases than these are not public, or are Python's own.
    errors = [base.__name__ for base in cls.__mro__[1:] if issubclass(base, Exception)]
    yield name, {"members": members, "bases": errors}
    constructor = inspect.getattr_static(cls, "__init__")
    is_ours = inspect.isfunction(constructor) and constructor.__module__.startswith(_OURS)
    if is_ours or dataclasses.is_dataclass(cls):
        yield f"{name}()", _signature(constructor)
    for member in members:
        found = inspect.getattr_static(cls, member, None)
        if inspect.isfunction(function := getattr(found, "__func__", found)):
            yield f"{name}.{member}", _signature(function)


def _describe_packages() -> Iterator[tuple[str, Description]]:
    described: set[int] = set()
    for package in map(import_module, reversed(_PACKAGES)):
        yield package.__name__, {"members": sorted(package.__all__)}
        for name in package.__all__:
            value = getattr(package, name)
            if id(value) not in described or package.__name__ != "pyinformer":
                described.add(id(value))
                if inspect.isclass(value):
                    yield from _describe_class(f"{package.__name__}.{name}", value)
                elif inspect.isfunction(value):
                    yield f"{package.__name__}.{name}", _signature(value)
    fixtures = vars(import_module("pyinformer.testing.pytest_plugin"))
    yield "pytest fixtures", {"members": [name for name in fixtures if name.startswith("kube_")]}


def _describe_generated() -> Iterator[tuple[str, Description]]:
    api = import_module("pyinformer.api")
    for found in pkgutil.walk_packages(api.__path__, "pyinformer.api."):
        if found.name.count(".") == 3:
            for name, cls in vars(import_module(found.name)).items():
                if inspect.isclass(cls) and cls.__module__ == found.name:
                    fields = [each for each in inspect.get_annotations(cls) if each[0] != "_"]
                    yield f"{found.name}.{name}", {"members": fields}


class _Parsing(BaseException):
    """Stops a command as it begins to parse, and carries its parser."""


def _describe_parser(name: str, parser: Any) -> Iterator[tuple[str, Description]]:
    flags = []
    for action in parser._actions:
        flags += action.option_strings
        if isinstance(action.choices, dict):
            for command, inner in action.choices.items():
                yield from _describe_parser(f"{name} {command}", inner)
        else:
            flags += [f"{action.dest}={choice}" for choice in action.choices or ()]
    required = [each.dest for each in parser._actions if each.required]
    yield name, {"members": flags, "required": required}


def _describe_commands(root: Path) -> Iterator[tuple[str, Description]]:
    def stop(parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        raise _Parsing(parser)

    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    points = [f"{group}:{name}" for group, each in project["entry-points"].items() for name in each]
    yield "entry points", {"members": [*project["scripts"], *points]}
    for command in ["pyinformer"], ["kcm"], ["kcm", "dev"]:
        module, _, function = project["scripts"][command[0]].partition(":")
        try:
            with (
                patch.object(sys, "argv", command),
                patch.object(argparse.ArgumentParser, "parse_args", stop),
            ):
                getattr(import_module(module), function)()
        except _Parsing as parsing:
            yield from _describe_parser(f"$ {' '.join(command)}", parsing.args[0])


def describe(root: Path) -> Description:
    """The API of the code that this process imports, whose project is in `root`."""
    return dict([*_describe_packages(), *_describe_generated(), *_describe_commands(root)])


def breaks(released: Description, current: Description) -> Iterator[str]:
    """A line for each way in which a program written against `released` could now fail."""
    for name, old in released.items():
        if (new := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        for aspect in "members", "bases", "keywords":
            for lost in sorted({*old.get(aspect, ())} - {*new.get(aspect, ())}):
                yield f"{name} has lost {lost} from its {aspect}"
        for added in sorted({*new.get("required", ())} - {*old.get("required", ())}):
            yield f"{name} now requires {added}"
        before, after = old.get("positional", []), new.get("positional", [])
        moved = any(was not in ("", now) for was, now in zip(before, after, strict=False))
        if moved or len(after) < len(before):
            yield f"{name} takes {after} by position, and took {before}"
        if old.get("async") != new.get("async"):
            yield f"{name} has changed between plain and async"


def _print_for(commit: str) -> None:
    """The commit is described by a process of its own, which imports only that commit's code."""
    with tempfile.TemporaryDirectory() as root:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
        sources = os.pathsep.join([root, f"{root}/controllers", f"{root}/cmd"])
        command = [sys.executable, __file__, "--root", root]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": sources}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the public API as JSON.")
    parser.add_argument("commit", nargs="?", help="default: the working tree")
    parser.add_argument("--root", type=Path, default=ROOT, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.commit:
        _print_for(given.commit)
    else:
        lines = (
            f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(describe(given.root).items())
        )
        print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main()
