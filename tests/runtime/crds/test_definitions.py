"""From classes to CRDs, with no server."""

import enum
import pickle
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NewType

import pytest

from pyinformer import CustomResource, Model
from pyinformer.api import (
    EMPTY,
    Column,
    MicroTime,
    PartialObjectMetadata,
    Rule,
    ScalePaths,
    Schema,
    Unstructured,
    field,
)
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.runtime.crds import DefinitionError, definition
from pyinformer.runtime.crds.naming import names


def model(name="Spec", /, defaults=None, **annotations):
    return type(name, (Model,), {"__annotations__": annotations, **(defaults or {})})


def kind(spec=None, status=None, name="Web", **options):
    options = {"group": "example.com", "version": "v1"} | options
    base = CustomResource[spec, status]
    return type(name, (CustomResource,), {"__orig_bases__": (base,)}, **options)


def schema(cls):
    return definition(cls).spec.versions[0].schema.open_api_v3_schema.to_dict()


class Tree(Model):
    children: "list[Tree]" = EMPTY


class Port(Model):
    port_number: int


class Size(enum.IntEnum):
    SMALL = 1


class Counts(Model):
    replicas: int = 1
    name: str = ""


INTEGER = {"type": "integer", "format": "int64"}


def test_the_smallest_kind():
    web = kind(model(image=str, replicas=int, defaults={"replicas": 1}), Counts)
    (version,) = definition(web).to_dict()["spec"]["versions"]
    assert definition(web).name == "webs.example.com"
    assert version.pop("schema")["openAPIV3Schema"] == {
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": {
                "type": "object",
                "required": ["image"],
                "properties": {"image": {"type": "string"}, "replicas": INTEGER | {"default": 1}},
            },
            "status": {
                "type": "object",
                "properties": {"replicas": INTEGER, "name": {"type": "string"}},
            },
        },
    }
    assert version == {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
    }


def test_a_section_given_as_none_is_left_out():
    assert list(schema(kind())["properties"]) == ["apiVersion", "kind", "metadata"]
    assert definition(kind()).spec.versions[0].subresources is None


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (NewType("Name", str), {"type": "string"}),
        (Size, INTEGER | {"enum": [1]}),
        (Literal["a"] | Literal["b"] | None, {"type": "string", "enum": ["a", "b"]}),
        (int | float, {"type": "number"}),
        (tuple[int | None, ...], {"type": "array", "items": INTEGER | {"nullable": True}}),
        (Annotated[int, Schema(minimum=0), "other"] | None, INTEGER | {"minimum": 0}),
        (Annotated[Annotated[int, Schema(maximum=9)], Schema(maximum=5)], INTEGER | {"maximum": 5}),
    ],
)
def test_annotations(annotation, expected):
    assert schema(kind(model(x=annotation)))["properties"]["spec"]["properties"]["x"] == expected


def test_an_annotated_micro_time_keeps_its_digits():
    stamped = model(at=Annotated[MicroTime, Schema(description="When")])
    moment = datetime(2025, 1, 1, microsecond=5, tzinfo=UTC)
    assert stamped(at=moment).at == moment


def test_rules_are_inherited_and_docstrings_are_not():
    class Base(Model, rules=[Rule("true")]):
        """Base."""

    class Derived(Base, rules=[Rule("1 < 2", "sums")]): ...

    assert schema(kind(Derived))["properties"]["spec"] == {
        "type": "object",
        "x-kubernetes-validations": [{"rule": "true"}, {"rule": "1 < 2", "message": "sums"}],
    }


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (Tree, EMPTY, "x.children[*]: Tree contains itself"),
        (Port | Counts, EMPTY, "x: a structural schema cannot say Port | Counts"),
        (list[str | bool], EMPTY, "x[*]: a structural schema cannot say str | bool"),
        (Literal["a", True], EMPTY, "x: a structural schema cannot say str | bool"),
        (dict[int, str], EMPTY, "x: the keys of a map are strings, not int"),
        (tuple[int, str], EMPTY, "x: the items of a list have one type"),
        (set[str], EMPTY, "x: set[str] is not a type that a schema can describe; use a list"),
        (dict[str, complex], EMPTY, "x[*]: complex is not a type"),
        ("Missing", EMPTY, "x: name 'Missing' is not defined"),
        (bytes, "text", "x: expected bytes"),
        (Annotated[str, Schema(minimum=1)], EMPTY, "x: minimum does not apply to a value of type"),
        (Annotated[int, Schema(minimum=2, maximum=1)], EMPTY, "x: minimum is greater than maximum"),
        (Annotated[int, Schema(minimum=2, exclusive_minimum=1)], EMPTY, "x: give minimum or"),
        (
            Annotated[int, Schema(minimum=1)],
            0,
            "x: the default 0 does not meet the field's minimum",
        ),
        (Annotated[int, Schema(exclusive_maximum=1)], 1, "x: the default 1 does not meet"),
        (Annotated[str, Schema(min_length=1)], "", "x: the default '' does not meet"),
        (Annotated[str, Schema(pattern="^a")], "", "x: the default '' does not meet"),
        (Literal["a"], "b", "x: the default 'b' does not meet the field's choices"),
        (Annotated[list[Port], Schema(keys=["port_number"])], EMPTY, "x: the items have no scalar"),
        (Annotated[list[Port], Schema(keys="portNumber")], EMPTY, "x: keys is a list"),
        (Annotated[list[Port], Schema(unique=True)], EMPTY, "x: unique is for a list of scalars"),
        (Annotated[list[int], Schema(unique=True, atomic=True)], EMPTY, "x: give only one of"),
        (Annotated[Any, Rule("true")], EMPTY, "x: a rule cannot see a value of type Any"),
        (model(a=int, b=int, defaults={"b": field(name="a")}), EMPTY, "x.b: another field is"),
    ],
)
def test_a_field_that_cannot_be_described_is_named(annotation, default, message):
    with pytest.raises(DefinitionError) as caught:
        definition(kind(model(x=annotation, defaults={"x": default})))
    assert str(caught.value).startswith(f"Web.spec.{message}")
    assert pickle.loads(pickle.dumps(caught.value)).path == f"Web.spec.{message.split(':')[0]}"


def second(spec=None, **options):
    return kind(spec, name="Web2", **{"kind": "Web", "version": "v2"} | options)


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ([Pod], "Pod: only a subclass of CustomResource"),
        ([Counts], "Counts: not a kind"),
        ([kind(group="web")], "group 'web' must be a domain with a dot"),
        ([kind(plural="Webs")], "plural 'Webs' must be"),
        ([kind(name="My_Web")], "kind 'my_web' must be"),
        ([kind(short_names="wb")], "short_names is a list"),
        ([kind(Port, columns=[Column("P", ".spec.port_number")])], "wire there are portNumber"),
        ([kind(Port, columns=[Column("P", "spec")])], "Web, column 'P': 'spec' is not a path"),
        ([kind(Counts, scale=ScalePaths())], "Web, scale: there is no .status"),
        ([kind(Counts, Counts, scale=ScalePaths(spec=".spec.name"))], "integer, not string"),
        ([kind(Counts, Counts, scale=ScalePaths(spec=".status.replicas"))], "under .spec,"),
        ([kind(), second()], "exactly one of Web (v1), Web2 (v2) needs storage=True"),
        ([kind(storage=True), second(storage=True)], "exactly one of"),
        ([kind(), second(version="v1")], "Web2: Web is version v1 already"),
        ([kind(), second(kind=None)], "Web2: has kind='Web2', but Web has 'Web'"),
        ([kind(), second(group="b.example.com")], "has group="),
        ([kind(), second(plural="nets")], "has plural="),
        ([kind(), second(namespaced=False)], "has namespaced=False"),
        ([kind(categories=["a"]), second(categories=["b"], storage=True)], "has categories="),
        ([kind(Port), second(Counts, storage=True)], "Web.spec.portNumber: the storage version"),
        (
            [kind(model(x=list[int])), second(model(x=list[str]), storage=True)],
            "Web.spec.x[*]: has type integer, but string in the storage version Web2",
        ),
    ],
)
def test_classes_that_make_no_crd(versions, message):
    with pytest.raises(DefinitionError) as caught:
        definition(*versions)
    assert message in str(caught.value)


def test_the_order_of_versions_and_repeats_do_not_matter():
    old, new = kind(model(x=int), short_names=["w"]), second(model(x=int | str), storage=True)
    assert definition(old, new) == definition(new, old, new)
    assert definition(new, old).spec.names.short_names == ("w",)


def test_options_of_a_crd_need_a_version():
    with pytest.raises(TypeError, match="needs a version"):

        class Broken(CustomResource[None, None], storage=True): ...


PLURALS = (
    "Web:webs Policy:policies Gateway:gateways Ingress:ingresses Sandbox:sandboxes Mesh:meshes "
    "Batch:batches Index:indices Analysis:analyses Person:people Shelf:shelves Redis:redis "
    "Settings:settings Status:statuses Database:databases Repo:repos Build:builds Sheep:sheep"
)


def test_plurals():
    expected = dict(pair.split(":") for pair in PLURALS.split())
    assert {name: names(kind(name=name)).plural for name in expected} == expected


@pytest.mark.parametrize(
    ("cls", "plural", "namespaced"),
    [
        (kind(), "webs", True),
        (kind(plural="nets", namespaced=False), "nets", False),
        (Node, "nodes", False),
        (PartialObjectMetadata.of(Node), "nodes", False),
        (Unstructured.of("rbac.authorization.k8s.io/v1", "ClusterRole"), "clusterroles", False),
        (Unstructured.of("core.example.com/v1", "Node"), "nodes", True),
    ],
)
def test_names_of_any_kind(cls, plural, namespaced):
    assert (names(cls).plural, names(cls).namespaced) == (plural, namespaced)
