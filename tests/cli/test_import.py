"""`pyinformer import`, and the modules that it prints."""

import ast
import inspect
import json
import runpy
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import PYINFORMER, finish
from objects import fresh_group
from pyinformer import CustomResource, Manager, load_yaml
from pyinformer.api import DecodeError, Quantity, ResourceType, Selector, Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.internal import fields_of
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.cli import main
from pyinformer.cli.importing.classes import module_for
from pyinformer.cli.importing.crds import crds_in
from pyinformer.cli.importing.editable import editable_module_for
from pyinformer.client import NotFound
from pyinformer.runtime.crds import definition
from pyinformer.runtime.manifests import manifests
from pyinformer.testing import install_crds

ROOT = Path(__file__).parents[2]
GADGETS = Path(__file__).with_name("gadgets.yaml").read_text()
TEXTS = ['"""\nimport os\n"""', 'ends in "', '""""', "a\\", "\\N{x}", "nul\0", "a\rb", "\u202e🙂"]
TEXTS += ["x\n# mypy: ignore-errors", "{0} %s", "'''", "\x0c\u2028\x85x"]
NAMES = ["class", "None", "3d", "_x", "__class__", "__init__", "_1", "-", "$ref", "a.b/c", "<&>"]
NAMES += ["fooBar", "foo_bar", "foo-bar", "FooBar", "fooBar_2", "größe", "名前", "\ufb01", "fi"]
NAMES += ["replace", "toDict", "merge", "mro", "self", "name", "key", "uid", "resourceType"]
NAMES += ["str", "int", "bool", "datetime", "field", "Model", "EMPTY", "type", "list", *TEXTS]
KINDS = ["Model", "Sequence", "Warning", "None", "lower-case", "Odd", "OddSpec"]


def crd(root, kind="Odd", group="odd.example.com"):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": [version]},
    }


def object_of(properties, **rest):
    return {"type": "object", "properties": properties, **rest}


def odd_crd(group="odd.example.com"):
    text = {"type": "string", "enum": TEXTS, "default": TEXTS[0]}
    members = {name: text | {"description": name} for name in NAMES}
    members["zTime"] = {"type": "string", "format": "date-time"}
    nested = {name: object_of({"count": {"type": "integer"}}, description=name) for name in NAMES}
    return crd(
        object_of(members | {"spec": object_of(members), "status": object_of(nested)}), group=group
    )


def source_of(*manifests):
    return module_for(crds_in("\n".join(map(json.dumps, manifests)).encode(), "test"))


def executed(source):
    names = {"__name__": __name__}
    exec(compile(source, "generated", "exec"), names)
    return SimpleNamespace(**names)


def by_wire(cls):
    return {each.wire: attribute for attribute, each in fields_of(cls).items()}


@pytest.fixture
def group():
    return fresh_group()


@pytest.fixture
def gadget_crd(group):
    return yaml.safe_load(GADGETS.replace("imported.example.com", group))


@pytest.fixture
def gadgets(gadget_crd):
    return executed(source_of(gadget_crd))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, on files with these contents."""
    monkeypatch.setattr(main, "configure_logging", lambda level: None)
    monkeypatch.chdir(tmp_path)

    def run(*contents, arguments=()):
        for number, content in enumerate(contents):
            Path(f"{number}.yaml").write_bytes(content.encode())
        files = [f"{number}.yaml" for number in range(len(contents))]
        monkeypatch.setattr(sys, "argv", ["pyinformer", "import", *files, *arguments])
        return main.main(), *capsys.readouterr()

    return run


def test_every_served_version_has_a_class(gadgets, group):
    assert gadgets.Gadget.resource_type == ResourceType(group, "v1", "Gadget", "gadgetry", False)
    assert gadgets.GadgetV1beta1.resource_type.api_version == f"{group}/v1beta1"
    assert not hasattr(gadgets, "GadgetV1alpha1")
    assert inspect.getdoc(gadgets.Gadget) == "A gadget.\n\nIt has a second paragraph."


def test_fields_are_declared_as_a_person_would(gadget_crd):
    lines = {line.strip() for line in source_of(gadget_crd).splitlines()}
    expected = [
        "secret_name: str",
        '"""Where the key goes."""',
        'is_ca: bool | None = field(default=None, name="isCA")',
        'pod_ips: Sequence[str] = field(default=EMPTY, name="podIPs")',
        'mode: Literal["Fast", "Safe"] = "Safe"',
        "level: Literal[1, 2] | None = None",
        "ratio: float = 1",
        "port: int | str | None = None",
        "token: str | None = field(default=None, secret=True)",
        "values: Mapping[str, Any] = EMPTY",
        "anything: Any = None",
        "gaps: Sequence[int | None] = EMPTY",
        "routes: Mapping[str, Sequence[GadgetSpecRoutes]] = EMPTY",
        "conditions: Sequence[Condition] = EMPTY",
    ]
    assert [line for line in expected if line not in lines] == []


async def test_objects_round_trip_on_the_server(client, gadget_crd, gadgets, group):
    await install_crds(client, CustomResourceDefinition.from_dict(gadget_crd))
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": ""}}
    wire = {
        "secretName": "s",
        "isCA": False,
        "podIPs": ["a"],
        "mode": "Fast",
        "ratio": 0.5,
        "port": "http",
        "size": "1Gi",
        "notAfter": "2030-01-02T03:04:05Z",
        "bundle": "AP8=",
        "selfSigned": {},
        "values": {"a": [{"b": None}]},
        "anything": 1,
        "gaps": [0, None],
        "plugin": {"name": "p", "more": 1},
        "routes": {"r": [{"weight": 0}]},
        "object": config,
        "template": config,
        "selector": {"matchLabels": {"a": "b"}},
    }
    manifest = {"apiVersion": f"{group}/v1", "kind": "Gadget", "metadata": {"name": "g"}}
    (loaded,) = load_yaml(yaml.safe_dump(manifest | {"spec": wire}))
    spec = (await client.create(loaded)).spec
    assert (spec.is_ca, spec.port, spec.size) == (False, "http", Quantity("1024Mi"))
    assert (spec.not_after, spec.bundle) == (datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), b"\0\xff")
    assert (spec.object["data"], spec.template.metadata.name) == ({"a": ""}, "c")
    assert (spec.routes["r"][0].weight, spec.gaps, spec.level) == (0, (0, None), None)
    assert Selector(spec.selector).matches({"a": "b"})

    values = {name: getattr(spec, name) for name in fields_of(gadgets.GadgetSpec)}
    copy = gadgets.Gadget(metadata=ObjectMeta(name="copy"), spec=gadgets.GadgetSpec(**values))
    await client.create(copy)
    stored = await client.get(Unstructured.of(f"{group}/v1", "Gadget"), "copy")
    assert stored.to_dict()["spec"] == wire


async def test_odd_names_and_values_round_trip_on_the_server(client, namespace, group):
    await install_crds(client, CustomResourceDefinition.from_dict(odd_crd(group)))
    module = executed(source_of(odd_crd(group)))
    wire = {name: TEXTS[index % len(TEXTS)] for index, name in enumerate(NAMES)}
    top, inner = by_wire(module.Odd), by_wire(module.OddSpec)
    await client.create(
        module.Odd(
            metadata=ObjectMeta(name="o", namespace=namespace),
            spec=module.OddSpec(**{inner[name]: value for name, value in wire.items()}),
            **{top[name]: value for name, value in wire.items()},
        )
    )
    (found,) = await client.list(module.Odd, namespace=namespace)
    assert {name: getattr(found, top[name]) for name in NAMES} == wire
    assert {name: getattr(found.spec, inner[name]) for name in NAMES} == wire
    assert (found.name, found.spec.to_dict()) == ("o", wire)
    assert (await client.replace(found)).resource_version == found.resource_version
    names = "class", "3d", "fooBar", "replace", "größe", "name"
    assert [inner[name] for name in names] == [
        "class_",
        "x_3d",
        "foo_bar",
        "replace_",
        "größe",
        "name",
    ]
    assert top["name"] == "name_"


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.text(min_size=1) | st.sampled_from(NAMES), min_size=1, max_size=4, unique=True))
def test_any_text_stays_text(texts):
    leaves = {text: {"type": "string", "enum": [text], "description": text} for text in texts}
    branches = {text: object_of(leaves, description=text) for text in texts}
    source = source_of(crd(object_of({"spec": object_of(branches)})))
    statements = ast.Module, ast.ImportFrom, ast.ClassDef, ast.AnnAssign, ast.Expr
    assert all(
        isinstance(n, statements) for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt)
    )
    data = {text: {inner: inner for inner in texts} for text in texts}
    spec = executed(source).OddSpec.from_dict(data)
    for text, attribute in by_wire(type(spec)).items():
        branch = getattr(spec, attribute)
        assert (type(branch).__doc__ or "").split() == text.split()
        assert {wire: getattr(branch, a) for wire, a in by_wire(type(branch)).items()} == data[text]


async def test_a_module_passes_mypy_and_ruff(gadget_crd, tmp_path):
    root = object_of({"spec": object_of({"items": {"type": "array"}, "": {"type": "string"}})})
    others = [crd(root, kind, "other.example.com") for kind in KINDS]
    path = tmp_path / "kinds.py"
    path.write_text(source_of(gadget_crd, odd_crd(), *others))
    kinds = {
        name: value.resource_type.kind
        for name, value in runpy.run_path(path).items()
        if isinstance(value, type) and "other.example.com" in str(vars(value).get("resource_type"))
    }
    names = ["Model_", "Sequence_", "Warning_", "None_", "LowerCase", "OddOther", "OddSpec"]
    assert kinds == dict(zip(names, KINDS, strict=True))
    usage = tmp_path / "usage.py"
    usage.write_text(
        "from kinds import Gadget, GadgetSpec\n"
        "flag: bool | None = Gadget(spec=GadgetSpec(secret_name='s', is_ca=True)).spec.is_ca\n"
        "GadgetSpec(secret_name='s', mode='Slow')  # type: ignore[arg-type]\n"
        "GadgetSpec()  # type: ignore[call-arg]\n"
        "from editable import Sprocket\n"
        "key: str = Sprocket().spec.tolerations[0].key\n"
    )
    sprockets = crds_in(Path(__file__).with_name("sprockets.yaml").read_bytes(), "test")
    (tmp_path / "editable.py").write_text(editable_module_for(sprockets))
    for tool in ["mypy", "--strict", usage], ["ruff", "format", "--diff"], ["ruff", "check"]:
        done = await finish(sys.executable, "-m", *tool, path, cwd=ROOT)
        assert done.code == 0, done


@pytest.mark.parametrize("is_listed", [False, True])
def test_the_crd_stays_out_of_the_manifests_and_rbac_names_it(gadgets, group, is_listed):
    class Extended(gadgets.Gadget): ...

    manager = Manager("m", namespace="shop", crds=[Extended] if is_listed else None)

    @manager.controller(Extended)
    async def reconcile(gadget, ctx): ...

    assert manager.definitions() == []
    objects = manifests(manager.spec, "m:manager")
    assert not any(isinstance(each, CustomResourceDefinition) for each in objects)
    role, _ = (each for each in objects if isinstance(each, ClusterRole))
    assert [rule.resources for rule in role.rules if rule.api_groups == (group,)] == [
        ("gadgetry",),
        ("gadgetry/status",),
    ]


async def test_a_test_can_install_a_crd_made_from_the_class(client, gadgets):
    await install_crds(client, gadgets.Gadget)
    spec = gadgets.GadgetSpec(secret_name="s", is_ca=True)
    gadget = await client.create(gadgets.Gadget(metadata=ObjectMeta(name="g"), spec=spec))
    assert gadget.spec.to_dict() == {"secretName": "s", "isCA": True, "mode": "Safe", "ratio": 1}
    assert fields_of(gadgets.GadgetStatus)["conditions"].annotation.__args__ == (Condition,)


async def test_the_absence_of_a_status_subresource_is_kept(client, gadget_crd, gadgets):
    assert definition(gadgets.Gadget).spec.versions[0].subresources.status is not None
    gadget_crd["spec"]["group"] = f"bare.{gadget_crd['spec']['group']}"
    for version in gadget_crd["spec"]["versions"]:
        version.pop("subresources", None)
    bare = executed(source_of(gadget_crd))
    await install_crds(client, bare.Gadget)
    gadget = bare.Gadget(metadata=ObjectMeta(name="g"), spec={"secretName": "s"}, status={})
    assert "status" in (await client.create(gadget)).to_dict()
    with pytest.raises(NotFound):
        await client.patch(bare.Gadget, "g", {"status": {}}, subresource="status")


def test_load_yaml_allows_unknown_fields_only_where_the_crd_does(gadgets, group):
    (old,) = load_yaml(f"{{apiVersion: {group}/v1beta1, kind: Gadget, extra: 1, spec: {{a: 2}}}}")
    assert (type(old), old.spec) == (gadgets.GadgetV1beta1, {"a": 2})
    with pytest.raises(DecodeError, match=r"spec\.isCa: unknown field; did you mean 'isCA'"):
        load_yaml(f"{{apiVersion: {group}/v1, kind: Gadget, spec: {{isCa: true}}}}")


async def test_a_kind_of_ones_own_can_keep_unknown_fields(client, namespace, group):
    class Own(CustomResource, group=group, version="v1", keep_unknown=True): ...

    await install_crds(client, Own)
    metadata = f"metadata: {{name: o, namespace: {namespace}}}"
    (own,) = load_yaml(f"{{apiVersion: {group}/v1, kind: Own, {metadata}, a: 1, spec: {{b: 2}}}}")
    created = (await client.create(own)).to_dict()
    assert (created["a"], created["spec"]) == (1, {"b": 2})


def test_every_form_of_a_file_gives_the_same_module(run):
    document = yaml.safe_load(GADGETS)
    listed = {"apiVersion": "v1", "kind": "List", "items": [{"kind": "Namespace"}, document]}
    expected = 0, source_of(document), ""
    assert run(GADGETS) == expected
    assert run("\ufeff" + GADGETS.replace("\n", "\r\n")) == expected
    assert run(f"---\n---\nkind: Namespace\n---\n{GADGETS}\n---\n- a list\n") == expected
    assert run("\ufeff" + json.dumps(listed, indent="\t")) == expected
    assert run(yaml.safe_dump(listed, sort_keys=False), "resources: []", GADGETS) == expected


def nested_lists(depth):
    node = {"type": "string"}
    for _ in range(depth):
        node = {"type": "array", "items": node}
    return json.dumps(crd(object_of({"spec": node})))


def test_the_deepest_schema_gives_a_module_that_works(run):
    code, source, _ = run(nested_lists(90))
    assert (code, executed(source).Odd(spec=[[[]]]).spec) == (0, (((),),))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([""], "there is no CustomResourceDefinition in 0.yaml"),
        (["a: b\n---\na: [\n"], "0.yaml: document 2 is not valid YAML at line 4"),
        ([GADGETS.replace("k8s.io/v1", "k8s.io/v1beta1")], "is not of apiextensions.k8s.io/v1,"),
        ([GADGETS.replace("scope: Cluster", "")], "missing required field `scope` - at `$.spec`"),
        ([GADGETS.replace("kind: Gadget", "kind: 'A(): 1'")], "at `$.spec.names.kind`"),
        ([GADGETS.replace("type: boolean", "type: bool")], "Invalid enum value 'bool'"),
        ([GADGETS.replace("served: true", "served: false")], "no version of gadgetry."),
        ([GADGETS, GADGETS.replace("isCA", "isCa")], "two different CRDs named gadgetry."),
        ([nested_lists(100)], "document 1 is nested too deeply"),
        (["#" * 2**24 + "\n"], "0.yaml: the input is larger than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_one_line_and_no_module(run, contents, message):
    code, out, err = run(*contents)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize("source", ["crds.v1.yaml", "certificates", "."])
def test_a_file_that_cannot_be_read_is_named(run, source):
    code, _, err = run(arguments=[source])
    assert code == 1
    assert err.startswith(f"pyinformer import: cannot read {source}: ")


async def test_from_the_cluster_and_standard_input(plane, client, gadget_crd):
    installed = await client.create(CustomResourceDefinition.from_dict(gadget_crd))
    command = *PYINFORMER, "import", f"--kubeconfig={plane.kubeconfig}"
    done = await finish(*command, installed.name, "-", stdin=json.dumps(odd_crd()))
    assert (done.code, done.err) == (0, "")
    assert done.out == source_of(gadget_crd, odd_crd())
    message = "pyinformer import: as.absent.test is neither a file nor a CRD in the cluster\n"
    assert await finish(*command, "as.absent.test") == (1, "", message)
