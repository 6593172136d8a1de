"""Write the modules of built-in types from the OpenAPI of the local control plane.

Only names and types are taken from it. Run with `make generate`.
"""

import asyncio
import json
import keyword
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from pyinformer import Client
from pyinformer.api.fields import camel_case, snake_case
from pyinformer.testing import ControlPlane

Schema = dict[str, Any]

TOOLS = Path(__file__).parent
# Definitions that are no plain JSON object, or whose content has no schema.
SCALARS = {
    "Quantity": "Quantity",
    "IntOrString": "int | str",
    "Time": "datetime",
    "MicroTime": "MicroTime",
}
PRIMITIVES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
ZEROS = {"str": '""', "int": "0", "float": "0.0", "bool": "False", "bytes": 'b""', "Any": "None"}
SECRET_FIELDS = {
    "Secret.data",
    "Secret.stringData",
    "TokenRequestStatus.token",
    "TokenReviewSpec.token",
}
# Transport details that the client handles by itself.
LEFT_OUT = {"WatchEvent", "Info"}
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


def locate(definition: str) -> tuple[str, str]:
    """`io.k8s.api.core.v1.Pod` is `Pod` in the module `core.v1`."""
    *_, group, version, name = definition.split(".")
    return f"{group}.{version}", name


class Generator:
    def __init__(self, openapi: Schema) -> None:
        self.definitions: dict[str, Schema] = openapi["definitions"]
        lines = (TOOLS / "pointer_fields.txt").read_text().splitlines()[1:]
        self.pointers = {name: set(fields) for name, *fields in map(str.split, lines)}
        self.endpoints: dict[tuple[str, ...], tuple[str, bool]] = {}
        for path, operations in openapi["paths"].items():
            # A collection's own path, as opposed to that of a subresource.
            collection = re.fullmatch(
                r"/(api|apis/[^/]+)/[^/]+(/namespaces/{namespace})?/(\w+)", path
            )
            operation = operations.get("post") or operations.get("get")
            if collection and operation:
                kind = self.kind_of(operation["x-kubernetes-group-version-kind"])
                namespaced = bool(collection[2]) or self.endpoints.get(kind, ("", False))[1]
                self.endpoints[kind] = collection[3], namespaced

    @staticmethod
    def kind_of(declared: Schema) -> tuple[str, ...]:
        return declared["group"], declared["version"], declared["kind"]

    def annotation(self, schema: Schema, imports: set[tuple[str, str]]) -> str:
        if "$ref" in schema:
            definition = schema["$ref"].rpartition("/")[2]
            module, name = locate(definition)
            if "properties" not in self.definitions[definition]:
                return SCALARS.get(name, "Any")
            imports.add((module, name))
            return name
        if schema["type"] == "array":
            return f"Sequence[{self.annotation(schema['items'], imports)}]"
        if schema["type"] == "object":
            return f"Mapping[str, {self.annotation(schema['additionalProperties'], imports)}]"
        return "bytes" if schema.get("format") == "byte" else PRIMITIVES[schema["type"]]

    def base(self, module: str, schema: Schema) -> str:
        kinds = schema.get("x-kubernetes-group-version-kind")
        if not kinds or module == "meta.v1":
            return "Model"
        group, version, _ = kind = self.kind_of(kinds[0])
        base = f'Resource, group="{group}", version="{version}"'
        if kind in self.endpoints:
            plural, namespaced = self.endpoints[kind]
            base += f', plural="{plural}", namespaced={namespaced}'
        return base

    def declare(self, module: str, name: str, schema: Schema, imports: set[tuple[str, str]]) -> str:
        base = self.base(module, schema)
        fields, parameters = [], []
        for wire, member in schema["properties"].items():
            if base != "Model" and wire in ("apiVersion", "kind"):
                continue
            attribute, annotation = attribute_name(wire), self.annotation(member, imports)
            nullable = annotation if annotation == "Any" else f"{annotation} | None"
            accepted = re.sub(r"\bQuantity\b", "Quantity | str | int", nullable)
            parameters.append(f"{attribute}: {accepted} = ...")
            if base != "Model" and wire == "metadata":
                continue
            default = ZEROS.get(annotation, "EMPTY")
            is_pointer = wire in self.pointers.get(f"{module}.{name}", ())
            if is_pointer or annotation in ("datetime", "MicroTime"):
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

    def write(self, target: Path) -> list[Path]:
        modules: dict[str, dict[str, Schema]] = defaultdict(dict)
        for definition, schema in self.definitions.items():
            module, name = locate(definition)
            members = schema.get("properties", {})
            is_list = name.endswith("List") and {"items", "metadata"} <= members.keys()
            if members and not is_list and name not in LEFT_OUT:
                modules[module][name] = schema
        written = []
        for module, schemas in modules.items():
            imports: set[tuple[str, str]] = set()
            classes = [self.declare(module, *entry, imports) for entry in schemas.items()]
            foreign = {(origin, name) for origin, name in imports if origin != module}
            if clashes := {name for _, name in foreign} & schemas.keys():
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
            written.append(path)
        return written


def generate(openapi: Schema, target: Path) -> None:
    paths = [str(path) for path in Generator(openapi).write(target)]
    for step in ["check", "--fix-only", "--select=F401,I"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *step, "--quiet", "--config=pyproject.toml"]
        subprocess.run([*ruff, *paths], check=True, cwd=TOOLS.parent)


async def fetch_openapi() -> bytes:
    async with (
        ControlPlane(scheduler=False) as plane,
        Client.connect(kubeconfig=plane.kubeconfig) as client,
    ):
        return await client.request("GET", "/openapi/v2")


if __name__ == "__main__":
    generate(json.loads(asyncio.run(fetch_openapi())), TOOLS.parent / "pyinformer" / "api")
