"""Generated CRDs, as the API server and kubectl take them."""

import asyncio
import enum
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import anyio
import pytest

from objects import fresh_group
from own_loop import run_on_own_loop
from pyinformer import Client, CustomResource, Manager, Model
from pyinformer.api import EMPTY, Column, Quantity, Rule, ScalePaths, Schema, Unstructured, field
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ContainerPort, PodTemplateSpec
from pyinformer.api.meta.v1 import Condition, ObjectMeta
from pyinformer.client import Invalid
from pyinformer.runtime.crds import definition
from pyinformer.testing import eventually, install_crds

GROUP = fresh_group()


class Tier(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


class Range(Model, rules=[Rule("self.low <= self.high", "low is above high", field_path=".low")]):
    low: int = 1
    high: int = 3


class Tuning(Model):
    threads: int = 4


class ShopSpec(Model):
    """What the shop should be."""

    image: Annotated[str, Schema(description="What to run.", pattern=":", max_length=20)]
    replicas: Annotated[int, Schema(minimum=0, maximum=10)] = 1
    share: Annotated[float, Schema(exclusive_minimum=0)] | None = None
    tier: Annotated[Tier, Rule("self == oldSelf", "is immutable")] = Tier.FREE
    mode: Literal["a", "b"] | None = None
    workers: int | Literal["auto", "1.5x"] = "auto"
    surge: int | str | None = None
    memory: Quantity = Quantity("1Gi")
    since: datetime | None = None
    seed: bytes = EMPTY
    network: Annotated[str, Schema(format="cidr")] = EMPTY
    external_dns: bool = field(default=False, name="externalDNS")
    hosts: Annotated[list[Annotated[str, Schema(min_length=2)]], Schema(unique=True)] = EMPTY
    ports: Annotated[list[ContainerPort], Schema(keys=["containerPort"], max_length=2)] = EMPTY
    weights: Annotated[dict[str, int | None], Schema(max_length=2, atomic=True)] = EMPTY
    range: Range = Range(low=2)
    tuning: Tuning = EMPTY
    loose: Annotated[Tuning, Schema(keep_unknown=True)] | None = None
    values: dict[str, Any] = EMPTY
    anything: Any = None
    several: list[Any] = EMPTY
    template: PodTemplateSpec = EMPTY
    deployment: Deployment | None = None
    extras: list[Unstructured] = EMPTY


class ShopStatus(Model):
    replicas: int = 0
    phase: str = "New"
    selector: str = ""
    tuning: Tuning = EMPTY
    conditions: list[Condition] = EMPTY


class Shop(
    CustomResource[ShopSpec, ShopStatus],
    group=GROUP,
    version="v1",
    short_names=["shp"],
    categories=["retail"],
    scale=ScalePaths(selector=".status.selector"),
    columns=[
        Column("Replicas", ".spec.replicas"),
        Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        Column("App", r".metadata.labels.app\.kubernetes\.io/name"),
        Column("Image", ".spec.image", wide=True),
    ],
    rules=[Rule("self.metadata.name != 'root'", message_expression="'not ' + self.metadata.name")],
):
    note: str = "none"


class OldZone(
    CustomResource[Tuning, None],
    group=GROUP,
    version="v1beta1",
    kind="Zone",
    namespaced=False,
    deprecated="use v1",
): ...


class ZoneSpec(Tuning):
    region: str = "north"


class Zone(
    CustomResource[ZoneSpec, None], group=GROUP, version="v1", namespaced=False, storage=True
): ...


class Blob(CustomResource, group=GROUP, version="v1"): ...


@pytest.fixture(scope="module", autouse=True)
def _installed(plane):
    async def run(action):
        async with Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client:
            await action(client)

    async def remove(client):
        for plural in "shops", "zones", "blobs":
            await client.delete(CustomResourceDefinition, f"{plural}.{GROUP}")

    run_on_own_loop(run(lambda client: install_crds(client, Shop, OldZone, Zone, Blob)))
    yield
    run_on_own_loop(run(remove))


@pytest.fixture
def kubectl(plane, namespace, tmp_path):
    async def run(*arguments):
        options = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={tmp_path}", "-n", namespace]
        command = [plane.binary("kubectl"), *options, *arguments]
        done = await anyio.run_process(command, check=False)
        assert done.returncode == 0, done.stderr
        return (done.stderr + done.stdout).decode()

    return run


def shop(namespace, name="s", **spec):
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": "till"}}
    return Shop.from_dict({"metadata": metadata, "spec": {"image": "shop:1", **spec}})


DEFAULTS = {
    "image": "shop:1",
    "replicas": 1,
    "tier": "free",
    "workers": "auto",
    "memory": "1Gi",
    "externalDNS": False,
    "range": {"low": 2, "high": 3},
    "tuning": {"threads": 4},
}


async def test_defaults_are_filled_in_and_unknown_fields_pruned(client, namespace):
    sent = shop(namespace, unknown=1, tuning={"unknown": 1}, mode=None)
    created, zone = await asyncio.gather(
        client.create(sent, dry_run=True),
        client.create(Zone(metadata=ObjectMeta(name="bare")), dry_run=True),
    )
    assert created.spec.to_dict() == DEFAULTS
    assert created.to_dict()["note"] == "none"
    assert "status" not in created.to_dict()
    assert zone.spec.to_dict() == {"threads": 4, "region": "north"}


async def test_everything_declared_survives(client, namespace):
    container = {
        "name": "app",
        "resources": {"limits": {"cpu": 2, "memory": "1.5Gi"}},
        "readinessProbe": {"httpGet": {"port": "http"}},
    }
    template = {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [container]}}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}}
    spec = {
        "replicas": 0,
        "share": 0.5,
        "mode": "b",
        "workers": 3,
        "surge": "25%",
        "since": "2025-01-01T00:00:00Z",
        "seed": "AAE=",
        "network": "10.0.0.0/8",
        "hosts": ["aa", "bb"],
        "ports": [{"containerPort": 80}],
        "weights": {"a": 1, "b": None},
        "loose": {"threads": 1, "more": {"deep": True}},
        "values": {"a": {"b": [1, None]}, "c": None},
        "anything": [1, {"a": "b"}],
        "several": [None, "a", {"b": 1}],
        "template": template,
        "deployment": head | {"spec": {"template": template}},
        "extras": [head | {"kind": "Other", "data": {"a": "b"}}],
    }
    created = await client.create(shop(namespace, **spec))
    assert created.spec.to_dict() == DEFAULTS | spec
    assert created.spec.deployment.spec.template.metadata.labels == {"app": "shop"}
    with pytest.raises(Invalid, match=r"spec\.tier.*is immutable"):
        await client.replace(created.merge({"spec": {"tier": "paid"}}))

    blob = await client.create(Blob(metadata=ObjectMeta(name="b", namespace=namespace), spec=spec))
    blob = await client.replace(blob.replace(status={"a": 1}), subresource="status")
    assert (blob.to_dict()["spec"], blob.status) == (spec, {"a": 1})


REFUSED = [
    ({"image": None}, "spec.image: Required"),
    ({"image": "untagged"}, "spec.image in body should match"),
    ({"image": "x:" * 11}, "spec.image: Too long"),
    ({"replicas": -1}, "greater than or equal to 0"),
    ({"replicas": 11}, "less than or equal to 10"),
    ({"replicas": "1"}, "must be of type integer"),
    ({"share": 0}, "should be greater than 0"),
    ({"tier": "gold"}, "spec.tier: Unsupported value"),
    ({"mode": "c"}, "spec.mode: Unsupported value"),
    ({"workers": "125x"}, "spec.workers in body should match"),
    ({"surge": True}, "spec.surge"),
    ({"memory": "lots"}, "spec.memory in body should match"),
    ({"since": "today"}, "must be of type date-time"),
    ({"seed": "!"}, "must be of type byte"),
    ({"network": "10.0.0.0"}, "must be of type cidr"),
    ({"hosts": ["a"]}, "at least 2 chars"),
    ({"hosts": ["aa", "aa"]}, "spec.hosts[1]: Duplicate"),
    ({"ports": [{"containerPort": 1}, {"containerPort": 1, "name": "b"}]}, "Duplicate"),
    ({"ports": [{"name": "a"}]}, "containerPort: Required"),
    ({"ports": [{"containerPort": n} for n in range(3)]}, "spec.ports: Too many"),
    ({"weights": dict.fromkeys("abc", 1)}, "spec.weights: Too many"),
    ({"range": {"low": 4}}, "spec.range.low: Invalid value"),
    ({"template": {"spec": {"containers": "app"}}}, "must be of type array"),
    ({"deployment": {"kind": "Pod"}}, "spec.deployment.kind: Unsupported value"),
    ({"extras": [{"apiVersion": "v1"}]}, "spec.extras[0].kind: Required"),
    ({"name": "root"}, "not root"),
]


async def test_what_breaks_the_schema_is_refused(client, namespace):
    async def refuse(obj, message):
        with pytest.raises(Invalid) as caught:
            await client.create(obj)
        assert message in str(caught.value)

    await asyncio.gather(
        refuse(shop(namespace).replace(spec=None), "spec: Required"),
        *(refuse(shop(namespace, **spec), message) for spec, message in REFUSED),
    )


async def test_kubectl_shows_columns_and_scales(client, namespace, kubectl):
    ready = Condition(type="Ready", status="True", last_transition_time=datetime.now(UTC))
    created = await client.create(shop(namespace))
    for conditions in [ready, ready], [ready.replace(status="Yes")]:
        status = ShopStatus(conditions=conditions)
        with pytest.raises(Invalid, match=r"status\.conditions"):
            await client.replace(created.replace(status=status), subresource="status")
    status = ShopStatus(conditions=[ready])
    await client.replace(created.replace(status=status), subresource="status")

    await kubectl("scale", "shp/s", "--replicas=7")
    narrow, wide = await asyncio.gather(kubectl("get", "retail"), kubectl("get", "shp", "-owide"))
    heading, row = (line.split() for line in narrow.splitlines())
    assert (heading, row[:4]) == (
        ["NAME", "REPLICAS", "READY", "APP", "AGE"],
        ["s", "7", "True", "till"],
    )
    assert "shop:1" in wide

    spec = definition(Shop).spec.versions[0].schema.open_api_v3_schema.properties["spec"]
    assert spec.description == "What the shop should be."
    assert spec.properties["image"].description == "What to run."


async def test_versions_are_views_of_one_object(client, kubectl):
    await client.create(OldZone(metadata=ObjectMeta(name="z"), spec=Tuning(threads=9)))
    assert (await client.get(Zone, "z")).spec == ZoneSpec(threads=9, region="north")
    assert (
        await client.get(CustomResourceDefinition, f"zones.{GROUP}")
    ).status.stored_versions == ("v1",)
    assert "Warning: use v1" in await kubectl("get", f"zones.v1beta1.{GROUP}")


async def test_setting_the_same_status_again_sends_nothing(client, namespace):
    statuses = {
        "empty": ShopStatus(),
        "zero": ShopStatus(replicas=0),
        "nested": ShopStatus(phase="New", tuning=Tuning(), conditions=[]),
    }
    manager, settled = Manager("shops"), set()

    @manager.controller(Shop)
    async def reconcile(obj, ctx):
        if obj.namespace == namespace and await ctx.set_status(obj, statuses[obj.name]) is obj:
            settled.add(obj.name)

    await asyncio.gather(*(client.create(shop(namespace, name)) for name in statuses))
    async with manager.running(client):
        await eventually(lambda: settled == set(statuses))


async def test_a_name_that_is_taken_is_reported(client):
    class Store(CustomResource[None, None], group=GROUP, version="v1", short_names=["shp"]): ...

    with pytest.raises(ValueError, match='"shp" is already in use'):
        await install_crds(client, Store)
    await client.delete(CustomResourceDefinition, f"stores.{GROUP}")
