"""The generated types, held against their description and against the server's own."""

import importlib
import json
from pathlib import Path

import pytest
import yaml

import pyinformer.api
from pyinformer import load_yaml
from pyinformer.api import Model, Resource
from tools.generate_types import generate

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


async def test_every_built_in_kind_has_a_class_with_its_plural_and_scope(client):
    served = {kind.resource_type for kind in (await client.discover()).kinds}
    built_in = {kind for kind in served if "." not in kind.group or kind.group.endswith(".k8s.io")}
    ours = {cls.resource_type for cls in generated_classes() if issubclass(cls, Resource)}
    stable = {kind for kind in built_in if kind.version[1:].isdecimal()}
    assert len(stable) > 50
    assert stable <= ours


async def test_every_field_that_the_server_publishes_is_in_its_class(client):
    published = json.loads(await client.request("GET", "/openapi/v2"))["definitions"]
    by_name = {tuple(name.split(".")[-3:]): schema for name, schema in published.items()}
    compared = 0
    for cls in generated_classes():
        if schema := by_name.get((*cls.__module__.split(".")[-2:], cls.__name__)):
            known = {field.wire for field in cls._fields.values()} | {"apiVersion", "kind"}
            assert schema["properties"].keys() <= known, cls
            compared += 1
    assert compared > 400


def test_the_checked_in_modules_are_what_the_generator_writes(tmp_path):
    generate(tmp_path)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.glob("*/v*.py")}
    assert fresh == {path.relative_to(API): path.read_text() for path in API.glob("*/v*.py")}


@pytest.mark.parametrize(
    ("api_version", "kind", "rest"),
    [
        ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", "{mutations: []}"),
        ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicyBinding", "{policyName: a}"),
        ("certificates.k8s.io/v1", "ClusterTrustBundle", "{signerName: example.com/a}"),
        ("certificates.k8s.io/v1", "PodCertificateRequest", "{stubPKCS10Request: YQ==}"),
        ("resource.k8s.io/v1", "DeviceTaintRule", "{taint: {key: a, effect: NoExecute}}"),
        ("storagemigration.k8s.io/v1", "StorageVersionMigration", "{resource: {resource: pods}}"),
        ("batch/v1", "Job", "{scheduling: {schedulingPolicy: {gang: {minCount: 2}}}}"),
        ("v1", "Pod", "{volumes: [{name: a, emptyDir: {mode: 448}}]}"),
    ],
)
def test_manifests_of_1_37_load_as_their_classes(api_version, kind, rest):
    text = f"apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a}}\nspec: {rest}\n"
    (loaded,) = load_yaml(text)
    assert type(loaded).__name__ == kind
    assert loaded.to_dict() == yaml.safe_load(text)
