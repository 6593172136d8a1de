"""Writes the modules of built-in types from api_types.txt. Run with `make generate`.

tools/go/kubernetes/describe writes that file, and explains its notation.
"""

import keyword
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pyinformer.api.fields import camel_case, snake_case

TOOLS = Path(__file__).parent
DESCRIPTION = TOOLS / "api_types.txt"
WITHOUT_SCHEMA = (
    "FieldsV1",
    "JSON",
    "JSONSchemaPropsOrArray",
    "JSONSchemaPropsOrBool",
    "JSONSchemaPropsOrStringArray",
    "RawExtension",
    "struct",
)
SCALARS = {
    "string": "str",
    "int32": "int",
    "int64": "int",
    "float64": "float",
    "bool": "bool",
    "bytes": "bytes",
    "Quantity": "Quantity",
    "IntOrString": "int | str",
    "Time": "datetime",
    "MicroTime": "MicroTime",
    **dict.fromkeys(WITHOUT_SCHEMA, "Any"),
}
ZEROS = {"str": '""', "int": "0", "float": "0.0", "bool": "False", "bytes": 'b""', "Any": "None"}
SECRET_FIELDS = {
    "Secret.data",
    "Secret.stringData",
    "TokenRequestStatus.token",
    "TokenReviewSpec.token",
}
IRREGULAR_NAMES = {"openAPIV3Schema": "open_api_v3_schema"}
IMPORTS = """\
from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from pyinformer.api.codec import MicroTime
from pyinformer.api.fields import EMPTY, field
from pyinformer.api.model import Model
from pyinformer.api.quantity import Quantity
from pyinformer.api.kinds import Resource
"""


def attribute_name(wire: str) -> str:
    name = IRREGULAR_NAMES.get(wire, snake_case(wire).lstrip("$").replace("-", "_"))
    return f"{name}_" if keyword.iskeyword(name) or name in ("bool", "int") else name


def annotation_of(notation: str, imports: set[tuple[str, str]]) -> str:
    notation = notation.removeprefix("*")
    if notation.startswith("[]"):
        return f"Sequence[{annotation_of(notation[2:], imports)}]"
    if notation.startswith("{}"):
        return f"Mapping[str, {annotation_of(notation[2:], imports)}]"
    module, _, name = notation.rpartition(".")
    if not module:
        return SCALARS[name]
    imports.add((module, name))
    return name


def base_of(module: str, endpoint: str) -> str:
    group, plural, scope = endpoint.removeprefix("@").split("/")
    base = f'Resource, group="{group}", version="{module.partition(".")[2]}"'
    return f'{base}, plural="{plural}", namespaced={scope == "namespaced"}' if plural else base


def declare(module: str, name: str, members: list[str], imports: set[tuple[str, str]]) -> str:
    base = "Model"
    if members[0].startswith("@"):
        base, members = base_of(module, members[0]), members[1:]
    fields, parameters = [], []
    for wire, notation in (member.split(":") for member in members):
        if base != "Model" and wire in ("apiVersion", "kind"):
            continue
        attribute, annotation = attribute_name(wire), annotation_of(notation, imports)
        nullable = annotation if annotation == "Any" else f"{annotation} | None"
        accepted = re.sub(r"\bQuantity\b", "Quantity | str | int", nullable)
        parameters.append(f"{attribute}: {accepted} = ...")
        if base != "Model" and wire == "metadata":
            continue
        default = ZEROS.get(annotation, "EMPTY")
        if notation.startswith("*") or annotation in ("datetime", "MicroTime"):
            annotation, default = nullable, "None"
        options = f', name="{wire}"' if camel_case(attribute) != wire else ""
        options += ", secret=True" if f"{name}.{wire}" in SECRET_FIELDS else ""
        value = f"field(default={default}{options})" if options else default
        fields.append(f"    {attribute}: {annotation} = {value}\n")
    return (
        f"class {name}({base}):\n{''.join(fields)}\n    if TYPE_CHECKING:\n"
        f"        def __init__(self, *, {', '.join(parameters)}) -> None: ...\n"
        f"        def replace(self, *, {', '.join(parameters)}) -> Self: ...\n"
    )


def write_modules(target: Path) -> Iterator[Path]:
    modules: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for described, *members in map(str.split, DESCRIPTION.read_text().splitlines()[1:]):
        module, _, name = described.rpartition(".")
        modules[module][name] = members
    for module, types in modules.items():
        imports: set[tuple[str, str]] = set()
        classes = [declare(module, *entry, imports) for entry in types.items()]
        foreign = {(origin, name) for origin, name in imports if origin != module}
        if clashes := {name for _, name in foreign} & types.keys():
            raise SystemExit(f"{module} both defines and imports {clashes}")
        group, version = module.split(".")
        path = target / group / f"{version}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / "__init__.py").touch()
        path.write_text(
            f'"""The {group}/{version} types. Generated by tools/generate_types.py."""\n\n'
            '# mypy: disable-error-code="override"\n'
            + IMPORTS
            + "".join(f"from pyinformer.api.{m} import {n}\n" for m, n in sorted(foreign))
            + "\n".join(classes)
        )
        yield path


def generate(target: Path) -> None:
    paths = list(write_modules(target))
    for step in ["check", "--fix-only", "--select=F401,I"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *step, "--quiet", "--config=pyproject.toml"]
        subprocess.run([*ruff, *paths], check=True, cwd=TOOLS.parent)


if __name__ == "__main__":
    generate(TOOLS.parent / "pyinformer" / "api")
