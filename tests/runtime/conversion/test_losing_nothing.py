"""Functions as the guide writes them, between versions that hold different things."""

import json
from collections.abc import Mapping, Sequence
from contextlib import asynccontextmanager
from random import Random
from typing import Annotated, Any

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import kubectl
from pyinformer import Client, CustomResource, Manager, Model
from pyinformer.api import EMPTY, Rule, Schema
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Invalid, ServerError
from pyinformer.runtime.conversion.values import meaning
from pyinformer.runtime.crds.schemas import schema_of
from pyinformer.testing import assert_round_trip, install_crds
from pyinformer.testing.webhooks import running_with_webhooks

GROUP = "lossless.example.com"


class OldPort(Model):
    name: str
    number: int = 80


class Port(OldPort):
    tls: bool = False


class OldRoute(Model):
    path: str
    backend: str


class Route(OldRoute):
    weight: int | None = None


class Spec(Model):
    image: str
    replicas: Annotated[int, Schema(minimum=0, maximum=10)] = 1
    colour: str = "grey"
    size: int = 2
    owner: Annotated[str | None, Schema(pattern="^[a-z]+$")] = None
    hosts: Sequence[str] = EMPTY
    ports: Annotated[Sequence[Port], Schema(keys=["name"])] = EMPTY
    routes: Sequence[Route] = EMPTY
    pools: Mapping[str, Route] = EMPTY
    env: Mapping[str, str] = EMPTY
    extra: Any = None


class OldSpec(Model):
    repository: str
    tag: str = "latest"
    shade: str = "grey"
    size: int = 1
    host: str | None = None
    ports: Annotated[Sequence[OldPort], Schema(keys=["name"])] = EMPTY
    routes: Sequence[OldRoute] = EMPTY
    pools: Mapping[str, OldRoute] = EMPTY
    note: str = ""


class BetaSpec(Model):
    image: str


class OldStatus(Model):
    phase: str = ""


class Status(OldStatus):
    volume: str = ""


class Site(CustomResource[Spec, Status], group=GROUP, version="v1", storage=True): ...


class Beta(CustomResource[BetaSpec, None], group=GROUP, version="v1beta1", kind="Site"): ...


class Old(CustomResource[OldSpec, OldStatus], group=GROUP, version="v1alpha1", kind="Site"): ...


manager = Manager("sites", crds=[Site, Beta])


@manager.conversion(Old, Site)
def upgrade(old):
    spec = old.spec
    new = Spec(
        image=f"{spec.repository}:{spec.tag}",
        colour=spec.shade,
        size=spec.size,
        hosts=[spec.host] if spec.host else [],
        ports=[Port(name=each.name, number=each.number) for each in spec.ports],
        routes=[Route(path=each.path, backend=each.backend) for each in spec.routes],
        pools={name: Route(path=it.path, backend=it.backend) for name, it in spec.pools.items()},
    )
    return Site(spec=new, status=Status(phase=old.status.phase))


@manager.conversion(Site, Old)
def downgrade(new):
    spec = new.spec
    repository, _, tag = spec.image.rpartition(":")
    old = OldSpec(
        repository=repository,
        tag=tag,
        shade=spec.colour,
        size=spec.size,
        host=spec.hosts[0] if spec.hosts else None,
        ports=[OldPort(name=each.name, number=each.number) for each in spec.ports],
        routes=[OldRoute(path=each.path, backend=each.backend) for each in spec.routes],
        pools={name: OldRoute(path=it.path, backend=it.backend) for name, it in spec.pools.items()},
    )
    return Old(spec=old, status=OldStatus(phase=new.status.phase))


def route(path, backend="web", **more):
    return {"path": path, "backend": backend, **more}


FULL = {
    "image": "untagged",
    "replicas": 7,
    "colour": "red",
    "size": 2,
    "owner": "ann",
    "hosts": ["a", "b", "c"],
    "ports": [{"name": name, "number": 80, "tls": name == "b"} for name in "ab"],
    "routes": [route("/a", "x", weight=1), route("/b", "y", weight=2), route("/c", "z")],
    "pools": {"blue": route("/", weight=3), "green": route("/", weight=4)},
    "env": {"A": "1", "B": "2"},
    "extra": {"any": [None, {"thing": 1.5}]},
}


@pytest.fixture(scope="module")
def webhook(plane, tmp_path_factory):
    """It serves all tests, so it has an event loop of its own."""
    scratch = tmp_path_factory.mktemp("webhook")

    @asynccontextmanager
    async def serving():
        async with (
            Client.connect(kubeconfig=plane.kubeconfig, qps=None) as admin,
            running_with_webhooks(manager, admin, scratch),
        ):
            yield

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving()):
        yield


class Subject:
    """The one Site of a test."""

    def __init__(self, plane, client, namespace):
        self.plane, self.client, self.namespace = plane, client, namespace

    def of(self, kind, spec, **metadata):
        metadata = {"name": "s", "namespace": self.namespace, **metadata}
        return kind.from_dict({"metadata": metadata, "spec": spec})

    async def create(self, kind, spec, **metadata):
        return await self.client.create(self.of(kind, spec, **metadata))

    async def get(self, kind=Site):
        return await self.client.get(kind, "s", namespace=self.namespace)

    async def spec(self, kind=Site):
        return (await self.get(kind)).spec.to_dict()

    async def patch(self, kind, patch, **options):
        return await self.client.patch(kind, "s", patch, namespace=self.namespace, **options)

    async def set_status(self, kind, **status):
        await self.patch(kind, {"status": status}, subresource="status")

    async def label(self, kind):
        version = kind.resource_type.version
        target = f"sites.{version}.{GROUP}/s"
        await kubectl(self.plane, "-n", self.namespace, "label", target, f"{version}=yes")

    async def apply(self, kind, spec, **metadata):
        manifest = self.of(kind, spec, **metadata).to_json().decode()
        await kubectl(self.plane, "apply", "--server-side", "-f-", stdin=manifest)


@pytest.fixture
def site(webhook, plane, client, namespace):
    return Subject(plane, client, namespace)


@pytest.mark.parametrize("kind", [Old, Beta])
async def test_a_label_through_another_version_changes_nothing_else(site, kind):
    await site.create(Site, FULL, annotations={"mine": "1"})
    await site.set_status(Site, phase="Up", volume="vol-1")
    before = await site.get()
    await site.label(kind)
    after = await site.get()
    assert after.metadata.labels == {kind.resource_type.version: "yes"}
    assert (after.spec.to_dict(), after.status) == (FULL, before.status)
    assert (after.metadata.annotations, after.metadata.generation) == ({"mine": "1"}, 1)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"repository": "web", "tag": "2"}, {"image": "web:2"}),
        ({"host": "z"}, {"hosts": ["z", "b", "c"]}),
        ({"host": None}, {"hosts": None}),
        (
            {"ports": [{"name": "c"}, {"name": "b", "number": 81}]},
            {
                "ports": [
                    {"name": "c", "number": 80, "tls": False},
                    FULL["ports"][1] | {"number": 81},
                ]
            },
        ),
        ({"routes": [route("/c", "z"), route("/b", "y")]}, {"routes": FULL["routes"][:0:-1]}),
        (
            {"routes": [route("/new"), route("/b", "changed")]},
            {"routes": [route("/new"), route("/b", "changed", weight=2)]},
        ),
        ({"routes": None}, {"routes": None}),
        (
            {"pools": {"blue": None, "green": {"path": "/g"}, "red": route("/")}},
            {"pools": {"green": route("/g", weight=4), "red": route("/")}},
        ),
    ],
)
async def test_an_edit_through_the_old_version_wins(site, edit, expected):
    await site.create(Site, FULL)
    await site.patch(Old, {"spec": edit})
    assert await site.spec() == {k: v for k, v in (FULL | expected).items() if v is not None}
    assert not (await site.get()).metadata.annotations


async def test_only_what_the_storage_version_cannot_hold_is_stored_in_annotations(site):
    await site.create(Old, {"repository": "web", "ports": [{"name": "a"}]})
    assert not (await site.get()).metadata.annotations
    await site.patch(Old, {"spec": {"note": "keep me"}})
    (stored,) = (await site.get()).metadata.annotations.values()
    assert "keep me" in stored
    await site.patch(Site, {"spec": {"replicas": 3}})
    await site.label(Beta)
    assert (await site.spec(Old))["note"] == "keep me"
    await site.patch(Old, {"spec": {"note": None}})
    assert ((await site.get()).metadata.annotations, (await site.spec())["replicas"]) == ({}, 3)


@pytest.mark.parametrize("labels", [None, {"a": "b"}])
async def test_a_field_that_leaves_an_old_manifest_returns_to_its_default(site, labels):
    spec = {"repository": "web", "tag": "1", "shade": "red", "size": 5, "note": "n", "host": "h"}
    spec["ports"] = [{"name": "a", "number": 81}]
    await site.apply(Old, spec, labels=labels)
    await site.set_status(Site, phase="Up", volume="vol-1")
    await site.patch(Site, {"spec": {"replicas": 7}})
    defaults = {"tag": "latest", "shade": "grey", "size": 1, "note": "", "host": None}
    for leaving in None, *defaults:
        spec.pop(leaving, None)
        await site.apply(Old, spec, labels=labels)
        old = await site.get(Old)
        assert {name: getattr(old.spec, name) for name in defaults} == {
            name: spec.get(name, default) for name, default in defaults.items()
        }
    new = await site.get()
    assert (new.spec.image, new.spec.replicas, new.spec.ports[0].number) == ("web:latest", 7, 81)
    assert (new.status.volume, new.metadata.annotations) == ("vol-1", {})


@pytest.mark.parametrize("kind", [Old, Beta])
async def test_a_field_that_leaves_a_new_manifest_goes_though_it_is_carried(site, kind):
    spec = dict(FULL)
    await site.apply(Site, spec)
    await site.label(kind)
    await site.apply(Site, spec)
    assert await site.spec() == FULL
    del spec["replicas"], spec["colour"]
    spec |= {"env": {"B": "2"}, "ports": [{"name": "b", "number": 80}]}
    await site.apply(Site, spec)
    ports = [{"name": "b", "number": 80, "tls": False}]
    assert await site.spec() == spec | {"replicas": 1, "colour": "grey", "ports": ports}
    assert not (await site.get()).metadata.annotations


async def test_a_manifest_may_move_to_another_version(site):
    await site.apply(Old, {"repository": "web", "tag": "1", "shade": "red"})
    await site.set_status(Site, phase="Up")
    ports = [{"name": "a", "tls": True}]
    await site.apply(Site, {"image": "web:1", "replicas": 7, "ports": ports})
    new = await site.get()
    assert (new.spec.image, new.spec.replicas, new.spec.colour) == ("web:1", 7, "grey")
    assert (new.spec.ports[0].tls, new.metadata.annotations) == (True, {})


async def test_the_status_outlasts_writes_that_drop_what_carries_it(site, client):
    await site.create(Site, {"image": "web:1"})
    await site.set_status(Site, phase="Up", volume="vol-1")
    old = await site.get(Old)
    old = await client.replace(old.merge({"metadata": {"annotations": None}}))
    await client.replace(old.replace(status=OldStatus(phase="Down")), subresource="status")
    assert (await site.get()).status == Status(phase="Down", volume="vol-1")


def forged(version, *path, **values):
    return {f"{version}.conversion.pyinformer/forged": json.dumps({"path": path, **values})}


@pytest.mark.parametrize(
    "annotations",
    [
        forged("v1", "spec", "replicas", was=11),
        forged("v1", "spec", "replicas", was="many"),
        forged("v1", "spec", "owner", was="ann\n"),
        forged("v1", "spec", "colour", was="red", cameBack="grey"),
        forged("v1", "spec", "image", cameBack="web:1"),
        forged("v1", "spec", "ports", "", was=7),
        forged("v1", "spec", "unknown", was=1),
        forged("v1", "status", "volume", was="theirs"),
        forged("v1", "metadata", "name", was="other"),
        forged("v1", was={}),
        {"v1.conversion.pyinformer/forged": "not JSON"},
        {"v1.conversion.pyinformer/forged": '{"path":["spec","extra"],"was":' + "[" * 200_000},
    ],
    ids=range(12),
)
async def test_a_forged_annotation_changes_nothing(site, annotations):
    await site.create(Old, {"repository": "web", "tag": "1"}, annotations=annotations)
    expected = {"image": "web:1", "replicas": 1, "colour": "grey", "size": 1}
    assert (await site.spec(), (await site.get()).status) == (expected, Status())
    await site.set_status(Site, phase="Up")
    dropped = dict.fromkeys((await site.get(Old)).metadata.annotations)
    await site.patch(Old, {"metadata": {"annotations": dropped | annotations}})
    new = await site.get()
    assert (new.spec.to_dict(), new.status) == (expected, Status(phase="Up"))
    assert not new.metadata.annotations


async def test_the_forgery_of_those_tests_is_well_formed(site):
    annotations = forged("v1", "spec", "replicas", was=10)
    await site.create(Old, {"repository": "web"}, annotations=annotations)
    assert (await site.spec())["replicas"] == 10


@pytest.mark.parametrize(
    "annotations",
    [
        forged("v1alpha1", "spec", "note", was=["no string"]),
        forged("v1alpha1", "spec", "tag", was="other", cameBack="1"),
        forged("v1", "spec", "replicas", was=9),
        {"v1.conversion.pyinformer/complete": "false"},
    ],
    ids=range(4),
)
async def test_a_forged_annotation_on_the_stored_object_spoils_no_list(site, client, annotations):
    await site.create(Site, {"image": "web:1"}, annotations=annotations)
    (old,) = await client.list(Old, namespace=site.namespace)
    assert old.spec == OldSpec(repository="web", tag="1", shade="grey", size=2, note="")
    await site.label(Old)
    assert (await site.spec())["replicas"] == 1


@pytest.mark.parametrize(
    ("spec", "annotations"),
    [
        ({"env": {"large": "x" * 300_000}}, None),
        ({}, {"full": "x" * (256 * 1024 - 4)}),
        ({}, {"almost": "x" * (256 * 1024 - 60)}),
    ],
    ids=["field", "full", "almost full"],
)
async def test_what_is_too_large_to_carry_is_read_but_not_written(site, client, spec, annotations):
    created = await site.create(
        Site, {"image": "a:1", "replicas": 7, **spec}, annotations=annotations
    )
    (old,) = await client.list(Old, namespace=site.namespace)
    assert old.spec.repository == "a"
    with pytest.raises(ServerError, match="cannot carry all of its data; write it as v1"):
        await site.patch(Old, {"spec": {"tag": "2"}})
    assert await site.get() == created
    await client.delete(Site, "s", namespace=site.namespace)


async def test_what_is_too_large_to_store_is_refused(site):
    with pytest.raises(ServerError, match="what only v1alpha1 can hold does not fit"):
        await site.create(Old, {"repository": "web", "note": "x" * 300_000})


async def test_a_value_of_any_depth_spoils_no_list(site, client):
    deep = site.of(Site, {"image": "a:1", "extra": "X"}).to_json()
    path = f"/apis/{GROUP}/v1/namespaces/{site.namespace}/sites"
    await kubectl(
        *(site.plane, "create", "--raw", path, "-f-"),
        stdin=deep.decode().replace('"X"', "[" * 3000 + "]" * 3000),
    )
    (old,) = await client.list(Old, namespace=site.namespace)
    assert old.spec.repository == "a"
    await client.delete(Site, "s", namespace=site.namespace)


async def test_versions_without_any_function_keep_each_others_fields(plane, client, namespace):
    class Wide(Model, rules=[Rule("self.replicas < 10")]):
        image: str
        replicas: int = 1
        ports: Sequence[Port] = EMPTY
        free: Any = None

    class Narrow(BetaSpec):
        ports: Sequence[OldPort] = EMPTY
        free: OldPort | None = None

    options = {"group": GROUP, "kind": "Shed"}

    class Shed(CustomResource[Wide, Status], **options, version="v1", storage=True): ...

    class OldShed(CustomResource[Narrow, None], **options, version="v1beta1"): ...

    await install_crds(client, Shed, OldShed)
    shed = Subject(plane, client, namespace)
    spec = {"image": "a", "replicas": 7, "ports": FULL["ports"], "free": FULL["ports"][1]}
    await shed.create(Shed, spec)
    await shed.set_status(Shed, volume="vol-1")
    await kubectl(plane, "-n", namespace, "label", f"sheds.v1beta1.{GROUP}/s", "a=b")
    assert (await shed.spec(Shed), (await shed.get(Shed)).status.volume) == (spec, "vol-1")
    with pytest.raises(Invalid, match="replicas < 10"):
        await shed.patch(OldShed, {"spec": {"replicas": 10}})


def test_a_round_trip_passes_over_what_is_carried_and_names_what_is_changed():
    spec = Spec.from_dict(FULL | {"image": "web:1", "hosts": ["a"]})
    assert_round_trip(manager, Site(spec=spec), Old(spec=OldSpec(repository="web", note="n")))
    with pytest.raises(AssertionError, match="image was 'web' and came back as ':web'"):
        assert_round_trip(manager, Site(spec=Spec(image="web")))


words = st.sampled_from(["", "a", "b", "a:b", "grey"])
routes = st.fixed_dictionaries({"path": words, "backend": words}, optional={"weight": st.just(0)})
ports = st.fixed_dictionaries({"name": words, "number": st.just(80), "tls": st.booleans()})
specs = st.fixed_dictionaries(
    {"image": words, "replicas": st.integers(0, 2), "colour": words, "size": st.integers(1, 2)},
    optional={
        "hosts": st.lists(words, max_size=3),
        "ports": st.lists(ports, max_size=3, unique_by=lambda port: port["name"]),
        "routes": st.lists(routes, max_size=4),
        "pools": st.dictionaries(words, routes, max_size=2),
        "env": st.dictionaries(words, words, max_size=2),
    },
)
CONVERTER = manager.spec.converter()


@settings(derandomize=True, max_examples=150)
@given(specs, st.sampled_from([Old, Beta]), st.booleans())
def test_any_object_comes_back_as_it_was(spec, kind, is_transient):
    site = Site(metadata=ObjectMeta(name="s"), spec=spec)
    old = CONVERTER.step(site, kind, is_transient=is_transient)
    assert CONVERTER.step(old, Site, is_transient=is_transient) == site


CHOICES = {
    Old: {
        "repository": ["web", "api"],
        "tag": [None, "latest", "1"],
        "shade": [None, "grey", "red"],
        "size": [None, 1, 2, 5],
        "note": [None, "n"],
        "ports": [None, [{"name": "a"}], [{"name": "a", "number": 81}, {"name": "b"}]],
        "routes": [None, [route("/a")], [route("/b"), route("/a")]],
        "pools": [None, {"blue": route("/")}, {"blue": route("/b"), "red": route("/")}],
    },
    Site: {
        "image": ["web:1", "untagged"],
        "replicas": [None, 1, 7],
        "colour": [None, "grey", "red"],
        "size": [None, 1, 2, 5],
        "hosts": [None, ["a"], ["a", "b"]],
        "ports": [None, [{"name": "a"}], [{"name": "a", "tls": True}, {"name": "b", "number": 81}]],
        "routes": [None, [route("/a")], [route("/b", weight=1), route("/a")]],
        "pools": [None, {"blue": route("/")}, {"blue": route("/", weight=1), "red": route("/")}],
        "env": [None, {"A": "1"}, {"A": "2", "B": "2"}],
    },
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [Old, Site])
async def test_any_series_of_applies_ends_as_its_last_manifest(site, client, kind, seed):
    choose, schema = Random(seed).choice, schema_of(kind, with_absent_values=True)
    for step in range(8):
        spec = {name: choose(values) for name, values in CHOICES[kind].items()}
        spec = {name: value for name, value in spec.items() if value is not None}
        manifest = site.of(kind, spec, labels=choose([None, {"a": "b"}]))
        applied = await client.apply(manifest, field_manager="manifest")
        node = schema["properties"]["spec"]
        assert meaning(applied.spec.to_dict(), node) == meaning(spec, node)
        await site.set_status(choose([Old, Site]), phase=str(step))
        await site.patch(choose([Old, Beta, Site]), {"metadata": {"labels": {"step": str(step)}}})
