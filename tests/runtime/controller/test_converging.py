"""An apply converges: after edits by hand, between two versions of an operator, and in a fight."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from objects import config_map
from pyinformer import Manager, load_yaml
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap, Event, Namespace
from pyinformer.client import ApiError, Invalid
from pyinformer.runtime.controller.children import fights
from pyinformer.testing import reconcile_once
from waiting import eventually

BODIES = {
    body["kind"]: body
    for body in yaml.safe_load_all(Path(__file__).with_name("children.yaml").read_text())
}
POD = "/spec/template/spec"
APP = f"{POD}/containers/0"
GONE = object()


def at(value, path):
    for name in filter(None, path.split("/")):
        if isinstance(value, list):
            value = value[int(name)] if int(name) < len(value) else GONE
        else:
            value = GONE if value is GONE else value.get(name, GONE)
    return value


def changed(body, changes):
    body = copy.deepcopy(body)
    for path, value in changes.items():
        above, _, name = path.rpartition("/")
        parent = at(body, above)
        name = int(name) if isinstance(parent, list) else name
        if value is GONE:
            del parent[name]
        else:
            parent[name] = value
    return body


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for name in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[name], f"{path}/{name}")
    else:
        yield path, value


class Child:
    """The namespace's child of one kind. Each reconcile is that of a newly started operator."""

    def __init__(self, client, owner, kind):
        self.client, self.owner, self.body = client, owner, BODIES[kind]

    def object(self, changes=()):
        (obj,) = load_yaml(json.dumps(changed(self.body, dict(changes))))
        place = self.owner.name if obj.resource_type.namespaced else None
        return obj.merge({"metadata": {"name": self.owner.name, "namespace": place}})

    async def reconcile(self, changes=(), in_set=False):
        manager, obj = Manager("operator", namespace=self.owner.name), self.object(changes)

        @manager.controller(Namespace, owns=[type(obj)])
        async def reconcile(owner, ctx):
            await (ctx.apply_all([obj], owner=owner) if in_set else ctx.apply(obj, owner=owner))

        return await reconcile_once(self.client, manager, self.owner)

    async def converge(self, changes=(), in_set=False):
        await self.reconcile(changes, in_set)
        assert await self.reconcile(changes, in_set) == []
        return await self.stored()

    async def stored(self):
        obj = self.object()
        return (await self.client.get(type(obj), obj.name, namespace=obj.namespace)).to_dict()

    async def edit(self, changes):
        """As `kubectl edit` would."""
        obj = self.object()
        await self.client.replace(type(obj).from_dict(changed(await self.stored(), changes)))


@pytest.fixture
async def child_of(client, namespace):
    owner = await client.get(Namespace, namespace)
    made = []
    yield lambda kind: made.append(Child(client, owner, kind)) or made[-1]
    for obj in (child.object() for child in made):  # Other tests run controllers for these kinds.
        await client.delete(type(obj), obj.name, namespace=obj.namespace, grace_period_seconds=0)


def assert_has(stored, expected):
    assert {path: at(stored, path) for path in expected} == expected


EXEC = {"exec": {"command": ["true"]}}
FROM_FIELD = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
EDITS = {
    "a named port's number": (
        "Service",
        {"/spec/ports/0/port": 8080, "/spec/sessionAffinity": "ClientIP"},
        {"/spec/ports/0/port": 80, "/spec/ports/1": GONE, "/spec/sessionAffinity": "ClientIP"},
    ),
    "a port's protocol": (
        "Service",
        {"/spec/ports/0/protocol": "UDP"},
        {"/spec/ports/0/protocol": "TCP", "/spec/ports/1": GONE},
    ),
    "a Service's type": (
        "Service",
        {"/spec/type": "LoadBalancer", "/spec/loadBalancerSourceRanges": ["10.0.0.0/8"]},
        {"/spec/type": "ClusterIP", "/spec/loadBalancerSourceRanges": GONE},
    ),
    "a container's port, beside harmless edits": (
        "Deployment",
        {
            f"{APP}/ports/0/containerPort": 8080,
            f"{APP}/workingDir": "/theirs",
            "/spec/template/metadata/annotations": {"restartedAt": "now"},
            "/spec/replicas": 7,
        },
        {
            f"{APP}/ports": [{"name": "http", "containerPort": 80, "protocol": "TCP"}],
            f"{APP}/workingDir": "/theirs",
            "/spec/template/metadata/annotations": {"restartedAt": "now"},
            "/spec/replicas": 7,
        },
    ),
    "a variable's source": (
        "Deployment",
        {f"{APP}/env/0": FROM_FIELD},
        {f"{APP}/env/0": {"name": "A", "value": "1"}},
    ),
    "a variable given twice": (
        "Deployment",
        {f"{APP}/env/1": {"name": "A", "value": "2"}},
        {f"{APP}/env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]},
    ),
    "a probe's handler and a volume's source": (
        "Deployment",
        {
            f"{APP}/livenessProbe": EXEC,
            f"{POD}/volumes/0": {"name": "tmp", "hostPath": {"path": "/"}},
        },
        {
            f"{APP}/livenessProbe/exec": GONE,
            f"{APP}/livenessProbe/httpGet/path": "/",
            f"{POD}/volumes": [{"name": "tmp", "emptyDir": {}}],
        },
    ),
    "a limit below our request": (
        "Deployment",
        {f"{APP}/resources": {"limits": {"cpu": "1m", "memory": "1Gi"}}},
        {f"{APP}/resources": {"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}}},
    ),
    "a budget's other bound": (
        "PodDisruptionBudget",
        {"/spec/minAvailable": GONE, "/spec/maxUnavailable": 1},
        {"/spec/minAvailable": 1, "/spec/maxUnavailable": GONE},
    ),
    "a key made binary": (
        "ConfigMap",
        {"/data/a": GONE, "/binaryData": {"a": "MQ==", "theirs": "MQ=="}},
        {"/data/a": "1", "/binaryData": {"theirs": "MQ=="}},
    ),
    "a backend's kind": (
        "Ingress",
        {"/spec/defaultBackend": {"resource": {"kind": "Bucket", "name": "b"}}},
        {"/spec/defaultBackend/resource": GONE, "/spec/defaultBackend/service/name": "web"},
    ),
    "the gathered rules of an aggregated role": (
        "ClusterRole",
        {"/rules": [{"verbs": ["get"], "nonResourceURLs": ["/x"]}]},
        {"/rules/0/verbs": ["get"]},
    ),
}


@pytest.mark.parametrize("case", EDITS)
async def test_an_edit_by_hand(child_of, case):
    kind, edit, expected = EDITS[case]
    await (child := child_of(kind)).converge()
    await child.edit(edit)
    assert_has(await child.converge(), expected)


@pytest.mark.parametrize("kind", BODIES)
async def test_each_value_that_can_be_edited_is_put_back(child_of, kind):
    first = await (child := child_of(kind)).converge()
    for path, value in leaves(child.body):
        if isinstance(value, int | str) and at(first, path) == value and path.count("/") > 1:
            other = not value if isinstance(value, bool) else value + type(value)(1)
            try:
                await child.edit({path: other})
            except ApiError:
                continue
            await child.reconcile()
            # A renamed item is someone else's, and may stay beside ours.
            assert value in [each for _, each in leaves(await child.stored())], path
            if "/containers/" in path and path.endswith("/name"):
                await child.edit({"/spec": first["spec"]})
    assert await child.reconcile() == []


VERSIONS = {
    "Recreate": ("Deployment", {"/spec/strategy": {"type": "Recreate"}}),
    "OnDelete": ("StatefulSet", {"/spec/updateStrategy": {"type": "OnDelete"}}),
    "another handler": ("Deployment", {f"{APP}/livenessProbe": EXEC}),
    "no probe": ("Deployment", {f"{APP}/livenessProbe": GONE}),
    "another source": ("Deployment", {f"{APP}/env/0": FROM_FIELD}),
    "no variable": ("Deployment", {f"{APP}/env/1": GONE}),
    "another port": ("Deployment", {f"{APP}/ports/0/containerPort": 8080}),
    "no account": ("Deployment", {f"{POD}/serviceAccountName": GONE}),
    "another account": ("Deployment", {f"{POD}/serviceAccountName": "other"}),
    "another volume": (
        "Deployment",
        {f"{POD}/volumes/0": {"name": "tmp", "secret": {"secretName": "s"}}},
    ),
    "no account for jobs": ("CronJob", {f"/spec/jobTemplate{POD}/serviceAccountName": GONE}),
    "another Service port": ("Service", {"/spec/ports/0/port": 8080}),
    "an external name": (
        "Service",
        {"/spec": {"type": "ExternalName", "externalName": "a.example"}},
    ),
    "no text": ("Secret", {"/stringData/b": GONE}),
}


async def made_by_nothing_else(child, changes):
    """What the server stores of this body when nothing was there before."""
    fresh = child.object(changes).merge({"metadata": {"name": "fresh"}})
    return (await child.client.create(fresh, dry_run=True)).to_dict()


def contents(stored):
    allocated = "clusterIP", "clusterIPs", "internalTrafficPolicy"
    spec = {name: value for name, value in stored.get("spec", {}).items() if name not in allocated}
    return spec, stored.get("data")


@pytest.mark.parametrize("case", VERSIONS)
@pytest.mark.parametrize("predecessor", [None, "kopf", "an earlier name", "ctx.apply", "a person"])
async def test_the_next_version_of_an_operator(client, child_of, case, predecessor):
    kind, changes = VERSIONS[case]
    child = child_of(kind)
    obj = with_owner(child.object(), child.owner)
    if predecessor == "kopf":
        await client.create(obj)
    elif predecessor == "a person":
        await client.create(obj)
        await child.edit({"/metadata/managedFields": [{}]})
        await child.reconcile(in_set=True)
    elif predecessor is not None:
        name = "operator/namespace" if predecessor == "ctx.apply" else "earlier/namespace"
        await client.apply(obj, field_manager=name)
    before = predecessor and await child.stored()
    taken = await child.converge(in_set=True)
    if before:
        assert contents(taken) == contents(before)
        assert taken["metadata"].get("generation") == before["metadata"].get("generation")
    stored = await child.converge(changes, in_set=True)
    assert contents(stored) == contents(await made_by_nothing_else(child, changes))


async def test_a_predecessors_other_fields_stay(client, child_of):
    child = child_of("ConfigMap")
    await client.create(with_owner(child.object({"/data/theirs": "x"}), child.owner))
    await child.converge()
    assert (await child.converge({"/data": GONE}))["data"] == {"theirs": "x"}


async def test_a_body_that_is_at_fault_takes_nothing_from_others(child_of):
    await (child := child_of("Deployment")).converge()
    await child.edit({f"{APP}/workingDir": "/theirs"})
    before = await child.stored()
    for mistake in {f"{APP}/ports/0/containerPort": 70_000}, {"/spec/selector/matchLabels": {}}:
        with pytest.raises(Invalid):
            await child.reconcile(mistake)
    assert await child.stored() == before


async def test_nothing_is_removed_to_make_room(child_of):
    await (child := child_of("ConfigMap")).converge()
    await child.edit({"/data/theirs": "x" * 600_000})
    with pytest.raises(Invalid, match="Too long"):
        await child.reconcile({"/data/a": "x" * 600_000})
    assert "theirs" in (await child.stored())["data"]


async def test_a_volume_that_was_expanded_by_hand_stays_so(client, child_of, namespace):
    child, size = child_of("PersistentVolumeClaim"), "/spec/resources/requests/storage"
    storage_class = {"provisioner": "example.com/none", "allowVolumeExpansion": True}
    kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    await client.create(
        *load_yaml(json.dumps(kind | storage_class | {"metadata": {"name": namespace}}))
    )
    ours = {"/spec/storageClassName": namespace}
    await child.converge(ours)
    status = {"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}}
    claim = type(child.object())
    await client.patch(claim, namespace, status, namespace=namespace, subresource="status")
    await child.edit({size: "5Gi"})
    assert at(await child.converge(ours), size) == "5Gi"
    assert at(await child.converge(ours | {size: "8Gi"}), size) == "8Gi"


async def test_two_controllers_share_a_child_in_peace(client, kind, create_widget, namespace):
    widget, writes = await create_widget(), []

    def operator(name):
        manager = Manager(name)

        @manager.controller(kind, owns=[ConfigMap])
        async def reconcile(widget, ctx):
            await ctx.apply(config_map("c", None, {"both": ""}, **{name: ""}), owner=widget)

        return manager

    for name in "ababab":
        writes.append(await reconcile_once(client, operator(name), widget))
    assert writes[-3:] == [[], [], []]
    assert (await client.get(ConfigMap, "c", namespace=namespace)).data == {"a": "", "b": ""}


@pytest.mark.parametrize("move", ["changing", "deleting"])
async def test_a_fight_slows_down_and_names_the_other_writer(
    client, kind, create_widget, namespace, monkeypatch, caplog, move
):
    monkeypatch.setattr(fights, "_FIRST_DELAY", 600)
    monkeypatch.setattr(fights, "_LONGEST_DELAY", 600)
    manager, theirs = Manager("test", namespace=namespace), config_map("c", namespace, a="theirs")

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        await ctx.apply(config_map("c", None, a="ours"), owner=widget)

    async def is_ours():
        return [c.data for c in await client.list(ConfigMap, namespace=namespace)] == [
            {"a": "ours"}
        ]

    async def is_put_off():
        found = await manager.explain("widget", "w", namespace=namespace)
        return any(" in 59" in each["result"] or " in 600" in each["result"] for each in found)

    await create_widget()
    async with manager.running(client):
        for _ in range(6):
            await eventually(is_ours)
            if move == "changing":
                await client.apply(theirs, field_manager="rival", force=True)
            else:
                await client.delete(ConfigMap, "c", namespace=namespace)
        await eventually(is_put_off)
        assert not await is_ours()
        monkeypatch.setattr(fights, "_LONGEST_DELAY", 0.01)
        manager.enqueue("widget", f"{namespace}/w")
        await eventually(is_ours)
    who = "the field manager 'rival'" if move == "changing" else "someone"
    assert f"{who} keeps {move} ConfigMap {namespace}/c" in caplog.text
    assert "ApplyUndone" in [each.reason for each in await client.list(Event, namespace=namespace)]
