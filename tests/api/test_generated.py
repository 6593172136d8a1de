"""The generated types, held against the server they were generated from."""

import importlib
import json
import runpy
from pathlib import Path

import pyinformer.api
from pyinformer.api import Model, Resource
from releases import since

API = Path(pyinformer.api.__file__).parent


def generated_classes():
    for path in sorted(API.glob("*/v*.py")):
        module = importlib.import_module(f"pyinformer.api.{path.parent.name}.{path.stem}")
        for value in vars(module).values():
            is_model = isinstance(value, type) and issubclass(value, Model)
            if is_model and value.__module__ == module.__name__:
                yield value


def test_every_field_of_every_type_can_be_read():
    classes = list(generated_classes())
    assert len(classes) > 450
    for cls in classes:
        empty = cls()
        for attribute in cls._fields:
            value = getattr(empty, attribute)
            assert not value or isinstance(value, Model), f"{cls.__name__}.{attribute}"


@since("1.34", "The API that the types are generated from")
async def test_every_built_in_kind_has_a_class_with_its_plural_and_scope(client):
    served = {kind.resource_type for kind in (await client.discover()).kinds}
    built_in = {kind for kind in served if "." not in kind.group or kind.group.endswith(".k8s.io")}
    ours = {cls.resource_type for cls in generated_classes() if issubclass(cls, Resource)}
    assert {kind for kind in ours if kind.plural} == built_in


@since("1.34", "The API that the types are generated from")
async def test_the_checked_in_modules_are_what_the_generator_writes(client, tmp_path):
    generator = runpy.run_path(API.parents[1] / "tools" / "generate_types.py")
    openapi = json.loads(await client.request("GET", "/openapi/v2"))
    definitions = openapi["definitions"].items()  # Other tests' CRDs are in there too.
    openapi["definitions"] = {name: d for name, d in definitions if name.startswith("io.k8s.")}
    generator["generate"](openapi, tmp_path)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.glob("*/v*.py")}
    assert fresh == {path.relative_to(API): path.read_text() for path in API.glob("*/v*.py")}
