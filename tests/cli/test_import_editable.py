"""`pyinformer import --editable`, whose classes must give the CRD that they came from."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from objects import fresh_group
from pyinformer import CustomResource, Manager
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import PodTemplateSpec, Toleration
from pyinformer.cli.importing.crds import crds_in
from pyinformer.cli.importing.editable import editable_module_for
from pyinformer.runtime.crds import definition
from pyinformer.runtime.crds.schemas import schema_of
from tests.cli.test_import import GADGETS, TEXTS, crd, object_of, odd_crd

SPROCKETS = Path(__file__).with_name("sprockets.yaml").read_text()
SOURCE = """
from kinds import Sprocket, SprocketV1alpha1
from pyinformer import Manager

manager = Manager("gears", crds=[Sprocket, SprocketV1alpha1])
converting = Manager("gears", crds=[Sprocket, SprocketV1alpha1])
converting.conversion(Sprocket, SprocketV1alpha1)(lambda new: SprocketV1alpha1())
converting.conversion(SprocketV1alpha1, Sprocket)(lambda old: Sprocket())
"""


def editable(manifest):
    return editable_module_for(crds_in(json.dumps(manifest).encode(), "test"))


def loaded(source):
    module = sys.modules["kinds"] = ModuleType("kinds")
    exec(source, vars(module))
    return module


def crd_of(source):
    kinds = [each for each in vars(loaded(source)).values() if hasattr(each, "resource_type")]
    (made,) = Manager("m", crds=[k for k in kinds if issubclass(k, CustomResource)]).definitions()
    return made


def with_pod_template():
    template = schema_of(PodTemplateSpec)
    template["properties"]["spec"]["required"] = ["containers"]
    del template["properties"]["spec"]["properties"]["hostUsers"]
    return crd(object_of({"spec": object_of({"template": template})}))


@pytest.fixture(autouse=True)
def _forget_the_module():
    yield
    sys.modules.pop("kinds", None)


@pytest.mark.parametrize(
    "original",
    [
        yaml.safe_load(SPROCKETS),
        yaml.safe_load(GADGETS),
        odd_crd(),
        with_pod_template(),
        crd({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
        crd({"type": "object", "properties": {}}),
    ],
    ids=["sprockets", "gadgets", "odd names", "a pod template", "no schema", "no fields"],
)
async def test_the_server_makes_the_same_of_both_crds(client, original):
    async def as_stored(definition):
        stored = (await client.create(definition, dry_run=True)).to_dict()
        stored["spec"]["versions"].sort(key=lambda version: version["name"])
        return stored["spec"], *map(stored["metadata"].get, ("name", "labels", "annotations"))

    expected = await as_stored(CustomResourceDefinition.from_dict(original))
    assert await as_stored(crd_of(editable(original))) == expected


async def test_a_crd_from_the_cluster_loses_what_the_cluster_added(client):
    original = yaml.safe_load(GADGETS.replace("imported.example.com", fresh_group()))
    noted = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    sent = CustomResourceDefinition.from_dict(original).merge({"metadata": {"annotations": noted}})
    made = crd_of(editable((await client.create(sent, dry_run=True)).to_dict()))
    assert made.metadata.to_dict() == original["metadata"]


def test_options_are_written_as_a_person_would_and_edits_take_effect():
    source = editable(yaml.safe_load(SPROCKETS))
    expected = [
        'colour: Annotated[str, Schema(min_length=1, max_length=10, pattern="^\\\\w+$")]',
        'Schema(exclusive_minimum=0, maximum=99, format="int32")',
        'tags: Annotated[Sequence[str], Schema(unique=True)] = ["a"]',
        'Schema(keys=["port", "protocol"])',
        '"""What is wanted."""',
        'rules=[Rule("has(self.spec)", "needs a spec")]',
        'scale=ScalePaths(spec=".spec.teeth", status=".status.teeth")',
        'short_names=["spr"]',
        "columns=[",
    ]
    assert [text for text in expected if text not in source] == []
    spec = loaded(source).SprocketSpec(teeth=1, colour="red", tolerations=[{"key": "k"}])
    assert (spec.pitch, spec.tags, spec.tolerations) == (1.5, ("a",), (Toleration(key="k"),))

    edited = source.replace("maximum=99", "maximum=7").replace(
        "    colour:", "    hub: str\n    colour:"
    )
    spec = (
        crd_of(edited).spec.versions[0].to_dict()["schema"]["openAPIV3Schema"]["properties"]["spec"]
    )
    assert (spec["properties"]["teeth"]["maximum"], "hub" in spec["properties"]) == (7, True)
    assert spec["required"] == ["teeth", "hub", "colour", "note"]


def test_a_webhook_stays_until_the_manager_converts(command, tmp_path):
    (tmp_path / "crd.yaml").write_text(SPROCKETS)
    code, source, _ = command("import", "--editable", "crd.yaml")
    assert code == 0
    (tmp_path / "kinds.py").write_text(source)
    before, after = (
        yaml.safe_load(command("manifests", "--crds-only", target)[1])
        for target in ("big:manager", "big:converting")
    )
    assert before["spec"]["conversion"] == yaml.safe_load(SPROCKETS)["spec"]["conversion"]
    assert list(after["spec"]["conversion"]["webhook"]["clientConfig"]) == ["service"]
    assert "example.com/generator" in after["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("storage: true", "storage: false", "has no storage version"),
        ("shortNames: [spr]", "shortNames: [S p]", "short_names 'S p' must be"),
        ("Colour, type", "Colour, kind", "a CRD is malformed"),
    ],
)
def test_a_crd_that_no_server_would_take_is_one_line(command, tmp_path, old, new, message):
    (tmp_path / "crd.yaml").write_text(SPROCKETS.replace(old, new))
    code, out, err = command("import", "--editable", "crd.yaml")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def schemas():
    notes = st.fixed_dictionaries(
        {},
        optional={
            "description": st.text(' \n\ta"\\', min_size=1, max_size=90) | st.sampled_from(TEXTS),
            "nullable": st.just(True),
        },
    )
    leaves = st.sampled_from(
        [
            {"type": "string", "default": "", "maxLength": 0},
            {"type": "string", "enum": ["a", None]},
            {"type": "integer", "default": 0},
            {"x-kubernetes-int-or-string": True},
            {"x-kubernetes-preserve-unknown-fields": True},
            {"type": "object"},
        ]
    )

    def containers(inner):
        members = st.dictionaries(st.sampled_from(["a", "status", "properties"]), inner, min_size=1)
        return st.one_of(
            inner.map(lambda items: {"type": "array", "items": items}),
            inner.map(lambda entries: {"type": "object", "additionalProperties": entries}),
            members.map(object_of),
            members.map(lambda each: object_of(each, required=[*reversed(each)])),
        )

    def noted(plain):
        return st.builds(dict.__or__, plain, notes)

    return st.recursive(noted(leaves), lambda inner: noted(containers(inner)), max_leaves=6)


@settings(max_examples=60, derandomize=True)
@given(st.dictionaries(st.sampled_from(["spec", "status", "data"]), schemas(), min_size=1))
def test_any_schema_comes_back(members):
    (version,) = definition(loaded(editable(crd(object_of(members)))).Odd).spec.versions
    assert version.to_dict()["schema"]["openAPIV3Schema"] == object_of(members)
