"""`pyinformer diff`, between two versions of one operator."""

import json
from types import SimpleNamespace

import pytest

from commands import PYINFORMER, finish
from objects import config_map, fresh_group
from pyinformer.api import Unstructured, with_owner
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Event, Namespace, Secret
from pyinformer.cli.diff.definitions import compare_definition
from pyinformer.cli.diff.findings import Findings
from pyinformer.cli.diff.misfits import misfits
from pyinformer.client import Invalid
from pyinformer.runtime.crds import definition
from pyinformer.testing import install_crds, reconcile_once, refuse

SOURCE = """
import asyncio, base64, json
from pathlib import Path
from typing import Annotated
from urllib.parse import quote_plus

from pyinformer import CustomResource, Finalizer, Manager, Model, Owned, RetryAfter
from pyinformer.api import Schema, field
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import ConfigMap, Namespace, Secret
from pyinformer.api.rbac.v1 import ClusterRole

NEW = IS_NEW
print("loaded")

class Spec(Model):
    password: str = field(default="", secret=True)
    if NEW:
        colour: Annotated[str, Schema(max_length=4)] = ""
        shape: str = "square"
    else:
        colour: str = ""
        size: int | None = None

class Status(Model):
    phase: str = ""
    if NEW:
        release: str = ""

class Web(CustomResource[Spec, Status], group="GROUP", version="v1"): ...

def deployment(web, image, **spec):
    labels = {"app": web.name}
    containers = [{"name": "app", "image": image}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    spec = {"selector": {"matchLabels": labels}, "template": template, **spec}
    return Deployment(metadata={"name": web.name}, spec=spec)

manager = Manager("webs", crds=[Web], namespace="NAMESPACE")

@manager.controller(Web, owns=[Deployment, ConfigMap, Secret], side_effects=False)
async def reconcile(web, ctx):
    key = ("new-" if NEW else "old-") + web.spec.password
    await ctx.apply_all([
        deployment(web, "app:2" if NEW else "app:1"),
        Secret(metadata={"name": web.name}, string_data={"key": key, "same": "unchanged-value"}),
        ConfigMap(metadata={"name": f"{web.name}-{'new' if NEW else 'old'}"}, data={"a": "b"}),
    ], owner=web)
    ctx.event(web, "Seen", "it was reconciled")
    await ctx.set_status(web, Status(phase="Up", **({"release": "2"} if NEW else {})))

outside = Manager("webs", crds=[Web], namespace="NAMESPACE")

def touch(name):
    Path(__file__).with_name(name).touch()

@outside.lifespan
async def unused(client):
    yield touch("unused")

@outside.lifespan
async def base(client):
    yield "from"

@outside.lifespan
async def settings(client):
    yield base.get() + "-lifespan"

@outside.task()
async def background(ctx):
    touch("task")

@outside.controller(Web, name="undeclared")
async def undeclared(web, ctx):
    touch("undeclared")

skipping = Manager("webs", crds=[Web])

@skipping.controller(Web, name="undeclared")
async def skipped(web, ctx): ...

async def clean_up(web, ctx):
    touch("clean-up")

@outside.controller(Web, finalizer=Finalizer("example.com/x", clean_up), side_effects=False)
async def every_write(web, ctx):
    client, here = ctx.client, {"namespace": web.namespace}
    if web.name == "raw":
        await client.request("DELETE", f"/api/v1/namespaces/{web.namespace}/configmaps/doomed")
    if web.name == "exec":
        await client.exec("p", ["true"], container="c", **here)
    if web.name == "bug":
        await client.create(Secret(metadata={"name": "s", **here}, data={"bad key": b"hunter2"}))
    if web.name == "verbs":
        made = {"generateName": "made-", **here}
        await client.create(ConfigMap(metadata=made, data={"v": settings.get()}))
        await client.patch(ConfigMap, "patched", {"data": {"v": "\\x1b[2J"}}, **here)
        await client.delete(ConfigMap, "doomed", **here)
        await client.delete_collection(ConfigMap, selector="many=yes", **here)
        space = await client.create(Namespace(metadata={"name": f"{web.namespace}-next"}))
        await client.create(ConfigMap(metadata={"name": "in", "namespace": space.name}))
        fresh = await client.create(ConfigMap(metadata={"name": "fresh", **here}))
        await client.replace(fresh.replace(data={"first": "replaced"}))
        await client.patch(ConfigMap, "fresh", {"data": {"then": "patched"}}, **here)
        await client.create(ConfigMap(metadata={"name": "passing", **here}))
        await client.delete(ConfigMap, "passing", **here)
        scale = client.subresource(Deployment, "d", "scale", **here)
        await scale.patch(Scale, {"spec": {"replicas": 7}})
        raise RetryAfter(5, "still starting")

replacing = Manager("webs", crds=[Web], namespace="NAMESPACE")

@replacing.controller(Web, owns=[ConfigMap, Owned(ClusterRole, anywhere=True)], side_effects=False)
async def replace(web, ctx):
    name = f"{web.namespace}-{'new' if NEW else 'old'}"
    await ctx.apply_all([ClusterRole(metadata={"name": name})], owner=web)
    spec = {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}} if NEW else {}
    await ctx.apply(deployment(web, "app:1", **spec), owner=web, recreate=True)
    frozen = ConfigMap(metadata={"name": web.name}, immutable=True, data={"new": str(NEW)})
    await ctx.apply(frozen, owner=web, recreate=True)

careless = Manager("webs", crds=[Web], namespace="NAMESPACE")

@careless.lifespan
async def at_start(client):
    yield await client.create(ConfigMap(metadata={"name": "at-start", "namespace": "NAMESPACE"}))

async def log_in(web):
    raise ValueError(f"cannot log in with {web.spec.password}")

uncached = Manager("webs", crds=[Web], namespace="NAMESPACE")

@uncached.controller(Web, side_effects=False)
async def quote(web, ctx):
    given = await ctx.client.get(Secret, "given", namespace=web.namespace)
    raise RetryAfter(1, f"{given.data['key'].decode()} was refused")

@careless.controller(Web, owns=[Secret], side_effects=False)
async def copy(web, ctx):
    here, shaped = {"namespace": web.namespace}, {"shape": "round"}
    if web.name == "copies":
        at_start.get()
        given = (await ctx.client.get(Secret, "given", **here)).data["key"].decode()
        url = f"db://{web.spec.password}:{given}@just-made-up"
        metadata = {"name": web.name, "annotations": {"url": url}}
        await ctx.apply(Secret(metadata=metadata, string_data={"k": "just-made-up"}), owner=web)
    if web.name == "fails":
        async with asyncio.TaskGroup() as group:
            group.create_task(log_in(web))
    if web.name == "parent":
        await ctx.apply(Web(metadata={"name": "applied"}, spec=shaped), owner=web)
        await ctx.client.create(Web(metadata={"name": "created", **here}, spec=shaped))
        await ctx.client.patch(Web, web.name, {"spec": shaped}, **here)
    if web.name == "going":
        await ctx.client.create(ConfigMap(metadata={"name": "c", "namespace": "NAMESPACE-going"}))
    if web.name == "custom":
        await ctx.client.subresource(Web, web.name, "restart", **here).patch(Web, {})

spelling = Manager("webs", crds=[Web], namespace="NAMESPACE")

@spelling.lifespan
async def database(client):
    given = await client.get(Secret, "given", namespace="NAMESPACE")
    yield int(given.data["odd"].decode())

@spelling.controller(Web, owns=[ConfigMap], side_effects=False)
async def spell(web, ctx):
    given = (await ctx.client.get(Secret, "given", namespace=web.namespace)).data
    odd, token = given["odd"].decode(), given["token"].decode()
    print("." * 69, odd)
    ctx.log.warning("using %r", given["odd"])
    if web.name == "lifespan":
        database.get()
    if web.name == "refused":
        await ctx.apply(ConfigMap(metadata={"name": "c", "labels": {"a": odd}}), owner=web)
    data = {"odd": odd, "file": given["file"].decode(), token: "alice", "rotated": token}
    data |= {"url": f"db://u:{quote_plus(odd)}@h", "json": json.dumps([odd])}
    for user in "a", "ab", "abc":
        data[user] = base64.b64encode(f"{user}:{token}".encode()).decode()
    await ctx.apply(ConfigMap(metadata={"name": web.name}, data=data), owner=web, adopt=True)

successor = Manager("webs", crds=[Web], namespace="NAMESPACE")

@successor.controller(Web, owns=[Deployment], side_effects=False)
async def take_over(web, ctx):
    spec = {"strategy": {"type": "Recreate"}} if web.name == "recreate" else {}
    if web.name == "immutable":
        spec["selector"] = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    await ctx.apply(deployment(web, "app:1", **spec), owner=web)
"""


class Webs:
    def __init__(self, client, proxy, namespace, directory):
        self.client, self.proxy, self.namespace = client, proxy, namespace
        self.directory, self.group = directory, fresh_group()
        self.source = SOURCE.replace("GROUP", self.group).replace("NAMESPACE", namespace)
        exec(self.source.replace("IS_NEW", "False"), names := {"__name__": __name__})
        self.old = SimpleNamespace(**names)

    async def add(self, name, **spec):
        metadata = {"name": name, "namespace": self.namespace}
        return await self.client.create(self.old.Web(metadata=metadata, spec=spec))

    async def diff(self, *flags, manager="manager", new=True, env=(), has_bug=False):
        """Fails if anything but a read or a dry run has reached the server."""
        (self.directory / "webs.py").write_text(self.source.replace("IS_NEW", str(new)))
        self.proxy.requests.clear()
        flags = f"webs:{manager}", f"--kubeconfig={self.proxy.kubeconfig}", *flags
        done = await finish("env", *env, *PYINFORMER, "diff", *flags, cwd=self.directory)
        for each in (each for each in self.proxy.requests if each.method != "GET"):
            assert each.query["dryRun"] == "All"
            assert each.method != "DELETE" or json.loads(each.body)["dryRun"] == ["All"]
        assert ("Traceback" in done.err) == has_bug
        return done

    async def findings(self, code, **options):
        done = await self.diff("-o", "json", **options)
        assert done.code == code, done
        return json.loads(done.out)


@pytest.fixture
async def webs(client, proxy, namespace, tmp_path):
    webs = Webs(client, proxy, namespace, tmp_path)
    await install_crds(client, webs.old.Web)
    return webs


def brief(changes):
    return sorted((each["action"], each["kind"], each["name"]) for each in changes)


async def test_an_upgrade(webs, client, namespace):
    made = [
        await webs.add("a", size=1, colour="yellow", password="hunter2"),
        await webs.add("b", size=2),
    ]
    for web in made:
        await reconcile_once(client, webs.old.manager, web)
    kinds = webs.old.Web, Deployment, Secret, ConfigMap, Event
    before = [list(await client.list(kind, namespace=namespace)) for kind in kinds]

    same = await webs.diff(new=False)
    assert (same.code, same.out) == (0, "2 objects reconciled: no changes.\n")

    found = await webs.findings(1)
    (crd,) = found["definitions"]
    assert [(r["path"], r["effect"], r["objects"], r["examples"]) for r in crd["risks"]] == [
        ("spec.colour", "refuse", 1, [f"{namespace}/a"]),
        ("spec.size", "drop", 2, [f"{namespace}/a", f"{namespace}/b"]),
    ]
    of_a = [each for each in found["changes"] if each["key"] == f"{namespace}/a"]
    assert {(c["action"], c["kind"], c["name"], *c["fields"]): c["restartsPods"] for c in of_a} == {
        ("change", "Deployment", "a", "spec.template.spec.containers[0].image"): True,
        ("change", "Secret", "a", "data.key"): False,
        ("create", "ConfigMap", "a-new"): False,
        ("delete", "ConfigMap", "a-old"): False,
        ("change", "Web", "a", "status.release"): False,
    }

    text = await webs.diff(env=["-uNO_COLOR", "FORCE_COLOR=1", "TERM=xterm"])
    assert text.code == 1
    assert "\x1b[32m  +      - image: app:2\x1b[0m" in text.out
    assert "spec.size would be dropped from 2 objects" in text.out
    assert "key: '*** (after)'" in text.out
    assert "2 with a restart of pods, 2 stored fields at risk" in text.out
    stored = (await client.get(Secret, "a", namespace=namespace)).to_dict()["data"].values()
    for secret in "hunter2", "bmV3LWh1bnRlcjI", *stored:
        assert secret not in text.out + text.err + json.dumps(found)
    assert [list(await client.list(kind, namespace=namespace)) for kind in kinds] == before


async def test_nothing_outside_the_cluster_is_touched(webs, client, namespace, tmp_path):
    for name in "verbs", "raw", "exec", "bug", "leaving":
        await webs.add(name)
    held = {"metadata": {"finalizers": ["example.com/x"]}}
    await client.patch(webs.old.Web, "leaving", held, namespace=namespace)
    await client.delete(webs.old.Web, "leaving", namespace=namespace)
    for name in "patched", "doomed", "one", "two":
        await client.create(
            config_map(name, namespace, {"many": "yes" if len(name) == 3 else "no"})
        )
    scaled = webs.old.deployment(SimpleNamespace(name="d"), "app:1")
    await client.create(scaled.merge({"metadata": {"namespace": namespace}}))

    found = await webs.findings(2, manager="outside", new=False)

    assert {path.name for path in tmp_path.iterdir()} <= {"webs.py", "__pycache__"}
    assert len(await client.list(ConfigMap, namespace=namespace)) == 4
    assert [each["subject"] for each in found["skipped"]] == [
        "the controller undeclared",
        "the task or daemon background",
    ]
    verbs = [each for each in found["changes"] if each["key"].endswith("/verbs")]
    assert brief(verbs) == [
        ("change", "ConfigMap", "patched"),
        ("change", "Deployment", "d"),
        ("change", "Web", "verbs"),
        ("create", "ConfigMap", "fresh"),
        ("create", "ConfigMap", "in"),
        ("create", "ConfigMap", "made-*"),
        ("create", "Namespace", f"{namespace}-next"),
        *(("delete", "ConfigMap", name) for name in ("doomed", "one", "two")),
    ]
    lines = [line for each in verbs for line in each["diff"]]
    assert {"+  v: from-lifespan", "+  replicas: 7", '+  v: "\\e[2J"'} <= set(lines)
    assert {"+  first: replaced", "+  then: patched"} <= set(lines)
    notes, errors = (
        {each["subject"].rpartition("/")[2]: each["reason"] for each in found[which]}
        for which in ("notes", "errors")
    )
    assert notes == {
        "leaving": "it waits for its finalizer's clean-up, which is not run",
        "verbs": "still starting",
    }
    assert errors.pop("bug") == "the API server answered 422 Invalid for Secret s, at data[bad key]"
    assert sorted(errors) == ["exec", "raw"]
    assert all("has no dry run" in reason for reason in errors.values())


async def test_a_predecessor_s_children(webs, client, namespace):
    for name in "same", "recreate", "immutable":
        web = await webs.add(name)
        extra = {"metadata": {"labels": {"tier": "x"}}, "spec": {"minReadySeconds": 5}}
        child = with_owner(webs.old.deployment(web, "app:1"), web)
        await client.derive(user_agent="kopf").create(child.merge(extra if name == "same" else {}))

    found = await webs.findings(2, manager="successor", new=False)

    (left,) = found["leftBehind"]
    assert (left["name"], left["manager"]) == ("same", "kopf")
    assert left["fields"] == ["metadata.labels.tier", "spec.minReadySeconds"]
    (change,) = found["changes"]
    assert (change["name"], change["restartsPods"]) == ("recreate", False)
    assert {"-    rollingUpdate:", "+    type: Recreate"} <= set(change["diff"])
    (error,) = found["errors"]
    assert error["subject"].endswith("/immutable")
    assert "spec.selector" in error["reason"]


async def test_new_and_dropped_versions(webs, client):
    await webs.add("a", size=1)
    crd = definition(webs.old.Web)
    (stored,) = crd.spec.versions
    await install_crds(
        client,
        crd.merge({"spec": {"versions": [stored, stored.replace(name="v0", storage=False)]}}),
    )

    async def risks_of_removing_v0():
        await compare_definition(client, crd, False, findings := Findings(), lambda count: None)
        return [(risk.version, risk.path, risk.objects) for risk in findings.definitions[0].risks]

    assert await risks_of_removing_v0() == []
    metadata = {"name": "a", "namespace": webs.namespace, "labels": {"through": "v0"}}
    through_v0 = Unstructured.of(f"{webs.group}/v0", "Web")(metadata=metadata)
    await client.apply(through_v0, field_manager="user")
    assert await risks_of_removing_v0() == [("v0", "metadata.managedFields", 1)]
    await install_crds(client, crd)

    webs.source = webs.source.replace('version="v1"', 'version="v2"')
    found = await webs.findings(2)
    assert "pyinformer migrate" in found["errors"][0]["reason"]
    assert "does not serve" in found["skipped"][0]["reason"]
    risks = [(r["version"], r["path"], r["objects"]) for r in found["definitions"][0]["risks"]]
    assert risks == [("v1", "apiVersion", 1), ("v2", "spec.size", 1)]

    webs.source = webs.source.replace(webs.group, fresh_group())
    found = await webs.findings(1)
    assert [each["action"] for each in found["definitions"]] == ["create"]


async def test_failures_exit_with_two(webs, plane, proxied, tmp_path):
    missing = await webs.diff(manager="absent")
    assert (missing.code, missing.out) == (2, "")
    assert "has no Manager named 'absent'" in missing.err

    nobody = await webs.diff(f"--kubeconfig={plane.kubeconfig_for('nobody')}", manager="skipping")
    assert nobody.code == 2
    assert f"error: webs.{webs.group}: it could not be checked: " in nobody.out
    assert "skipped: the controller undeclared" in nobody.out
    assert "is forbidden" in nobody.out

    webs.proxy.intercept(lambda request: request.method == "PUT", refuse(403), times=2)
    crd = definition(webs.old.Web)
    renamed = crd.merge({"spec": {"names": {"shortNames": ["w"]}}})
    for wanted, count in (crd, 0), (renamed, 1):
        await compare_definition(proxied, wanted, False, findings := Findings(), lambda count: None)
        assert (len(findings.definitions), len(findings.errors)) == (count, count)

    webs.proxy.intercept(lambda request: request.path.endswith("/secrets"), refuse(403), times=None)
    (error,) = (await webs.findings(2))["errors"]
    assert error["reason"].startswith("cannot list v1 Secret")

    (tmp_path / "broken.py").write_text("1 / 0")
    assert (await finish(*PYINFORMER, "diff", "broken", cwd=tmp_path)).code == 2

    (tmp_path / "unset.py").write_text("raise SystemExit('set DATABASE_URL')")
    unset = await finish(*PYINFORMER, "diff", "unset", cwd=tmp_path)
    assert unset.code == 2
    assert "set DATABASE_URL" in unset.err


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
KEYED = {"type": "object", "properties": {"k": TEXT, "n": NUMBER}, "required": ["k"]}
SCHEMAS_AND_VALUES = [
    (TEXT, ["a", 1, True]),
    (NUMBER | {"minimum": 1, "maximum": 6, "exclusiveMaximum": True}, [0, 1, 5, 6, 1.5, "1"]),
    (NUMBER | {"multipleOf": 2}, [2, 3]),
    ({"type": "number"}, [1, 1.5, False]),
    ({"x-kubernetes-int-or-string": True}, [1, "1", 1.5]),
    (TEXT | {"enum": ["a"]}, ["a", "b"]),
    (TEXT | {"minLength": 2, "maxLength": 2, "pattern": "é"}, ["é", "aé", "ab", "aéb"]),
    (TEXT | {"pattern": r"^\Qa.\E$"}, ["a.", "a.\n", "ab"]),
    (TEXT | {"pattern": r"a\z"}, ["a", "ab"]),
    ({"type": "array", "items": TEXT, "maxItems": 1}, [[], ["a"], [1], ["a", "b"], [None]]),
    ({"type": "array", "items": TEXT | {"nullable": True}}, [[None]]),
    (KEYED, [{"k": None}, {"k": "a", "n": None}]),
    (KEYED | {"properties": {"k": TEXT | {"nullable": True}}}, [{"k": None}]),
    ({"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"}, [["a", "b"], ["a", "a"]]),
    (
        {"type": "array", "items": KEYED, "x-kubernetes-list-type": "map"}
        | {"x-kubernetes-list-map-keys": ["k"]},
        [[{"k": "a"}, {"k": "b", "x": 1}], [{"k": "a"}, {"k": "a", "n": 1}], [{"n": 1}]],
    ),
    (KEYED | {"properties": {"k": TEXT | {"default": "d"}}}, [{}, {"x": 1}]),
    ({"type": "object", "additionalProperties": KEYED}, [{"a": {"k": "a", "x": 1}}, {"a": 1}]),
    (KEYED | {"x-kubernetes-preserve-unknown-fields": True}, [{"k": "a", "x": {"y": 1}}]),
    ({"x-kubernetes-preserve-unknown-fields": True}, [{"x": [{"y": 1}]}, [{"y": 1}], 1]),
    ({"type": "object"}, [{}, {"x": 1}]),
]


async def test_the_rules_of_schemas_are_the_server_s(client, namespace):
    group = fresh_group()
    properties = {f"f{at}": schema for at, (schema, _) in enumerate(SCHEMAS_AND_VALUES)}
    schema = {"type": "object", "properties": properties}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": "Box", "plural": "boxes"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    await install_crds(
        client, CustomResourceDefinition(metadata={"name": f"boxes.{group}"}, spec=spec)
    )
    kind = Unstructured.of(f"{group}/v1", "Box")
    for at, (_, values) in enumerate(SCHEMAS_AND_VALUES):
        for value in values:
            box = kind.from_dict(
                {"metadata": {"name": "b", "namespace": namespace}, f"f{at}": value}
            )
            effects = {each.effect for each in misfits(box.to_dict(), schema)}
            try:
                stored = await client.create(box, dry_run=True)
            except Invalid:
                assert "refuse" in effects, (at, value)
            else:
                is_pruned = '"x"' in json.dumps(value) and b'"x"' not in stored.to_json()
                assert effects == ({"drop"} if is_pruned else set()), (at, value)


def test_a_rule_is_reported_as_unchecked():
    ruled = NUMBER | {"x-kubernetes-validations": [{"rule": "self > 1"}]}
    schema = {"type": "object", "properties": {"size": ruled}}
    assert misfits({}, schema) == set()
    assert misfits({"size": 2}, schema) == {("size", "unchecked", "must pass the rule self > 1")}


@pytest.mark.parametrize("pattern", ["^[[:alpha:]]+$", r"^\pL+$", "^([a-z]+-?)*$"])
def test_so_is_a_pattern_that_python_cannot_read_or_finish(pattern):
    schema = {"type": "object", "properties": {"hosts": {"items": TEXT | {"pattern": pattern}}}}
    found = misfits({"hosts": ["a" * 60 + "!"] * 10_000}, schema)
    assert found == {("hosts[*]", "unchecked", f"must match {pattern}")}


async def test_a_child_that_would_be_replaced_or_is_outside_the_namespace(webs, client, namespace):
    await reconcile_once(client, webs.old.replacing, await webs.add("a"))
    assert (await webs.findings(0, manager="replacing", new=False))["changes"] == []
    found = await webs.findings(1, manager="replacing")
    assert (found["errors"], found["notes"]) == ([], [])
    assert brief(found["changes"]) == [
        ("create", "ClusterRole", f"{namespace}-new"),
        ("delete", "ClusterRole", f"{namespace}-old"),
        ("replace", "ConfigMap", "a"),
        ("replace", "Deployment", "a"),
    ]
    replaced = {each["kind"]: each for each in found["changes"]}
    assert "+  new: 'True'" in replaced["ConfigMap"]["diff"]
    assert [replaced[kind]["restartsPods"] for kind in ("ConfigMap", "Deployment")] == [False, True]
    assert [each for each in replaced["Deployment"]["fields"] if each.startswith("spec")] == [
        "spec.selector.matchExpressions",
        "spec.selector.matchLabels",
    ]


async def test_copied_secrets_new_fields_and_a_namespace_that_is_going(webs, client, namespace):
    for name in "copies", "fails", "parent", "going", "custom":
        await webs.add(name, password="it's-hunter2")
    metadata = {"name": "given", "namespace": namespace}
    await client.create(Secret(metadata=metadata, data={"key": b"from-a-cache"}))
    going = await client.create(Namespace(metadata={"name": f"{namespace}-going"}))
    await client.delete(Namespace, going.name)

    found = await webs.findings(2, manager="careless")

    for secret in "hunter2", "from-a-cache", "just-made-up", "anVzdC1tYWRlLXVw":
        assert secret not in json.dumps(found)
    changes = {(each["kind"], each["name"]): each for each in found["changes"]}
    assert "+    url: db://***:***@***" in changes["Secret", "copies"]["diff"]
    assert "+  shape: round" in changes["Web", "applied"]["diff"]
    assert "+  shape: round" in changes["Web", "created"]["diff"]
    assert changes["Web", "parent"]["fields"] == ["spec.shape"]
    assert changes["ConfigMap", "at-start"]["key"] == "a lifespan"
    (note,) = found["notes"]
    assert "namespace that is being deleted" in note["reason"]
    custom, fails = (each["reason"] for each in found["errors"])
    assert "/restart has no dry run" in custom
    assert fails == "ValueError: cannot log in with ***"

    found = await webs.findings(0, manager="uncached", new=False)
    assert {each["reason"] for each in found["notes"]} == {"*** was refused"}


async def test_a_secret_is_hidden_in_any_spelling_and_on_standard_error(webs, client, namespace):
    for name in "copies", "lifespan", "refused":
        await webs.add(name)
    values = {"odd": 'ä"hunter2 😀', "file": "u=root\npw=hunter2\n"}
    values |= {"token": "hunter2-now", "before": "hunter2-then"}
    metadata = {"name": "given", "namespace": namespace}
    await client.create(Secret(metadata=metadata, string_data=values))
    await client.create(config_map("copies", namespace).replace(data={"rotated": "hunter2-then"}))

    terminal = "FORCE_COLOR=1", "TERM=xterm", "COLUMNS=80"
    done = await webs.diff("-o", "json", manager="spelling", new=False, env=terminal, has_bug=True)

    assert "hunter2" not in done.out + done.err
    assert "using b'***'" in done.err
    found = json.loads(done.out)
    (change,) = found["changes"]
    assert "data.***" in change["fields"]
    assert {
        *("+  odd: ***", "+  file: |", "+    ***", "+  ***: alice", "+  url: db://u:***@h"),
        *("-  rotated: ***", "+  rotated: ***"),
        *("+  a: YTp***w==", "+  ab: YWI6***", "+  abc: YWJjOm***"),
    } <= set(change["diff"])
    lifespan, refused = (each["reason"] for each in found["errors"])
    assert lifespan == "ValueError: invalid literal for int() with base 10: '***'"
    assert 'Invalid value: "***"' in refused
