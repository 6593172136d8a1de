"""`pyinformer migrate`, judged by what etcd holds afterwards."""

import asyncio
import json
import signal
from types import SimpleNamespace

import pytest

from commands import PYINFORMER, finish
from etcd import etcdctl
from objects import fresh_group
from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli.migrate import migration
from pyinformer.cli.migrate.migration import Migration
from pyinformer.client import KubernetesError
from pyinformer.runtime.crds import NotMigratable, definition
from pyinformer.testing import install_crds, lose_reply, refuse
from pyinformer.testing.webhooks import running_with_webhooks
from waiting import eventually

SOURCE = """
from pyinformer import CustomResource, Manager, Model

class Spec(Model):
    size: int | None = None
    colour: str | None = None

class FirstSpec(Model):
    count: int | None = None

class Old(CustomResource[Spec, None], group="GROUP", version="v1beta1", kind="Box"): ...
class First(CustomResource[FirstSpec, None], group="GROUP", version="v1alpha1", kind="Box"): ...
class Box(CustomResource[Spec, None], group="GROUP", version="v1", storage=True): ...

manager = Manager("boxes", crds=[Old, Box], namespace="elsewhere")
converting = Manager("boxes", crds=[First, Box])
empty = Manager("empty")

@converting.conversion(First, Box)
def up(old): return Box(spec=Spec(size=old.spec.count))

@converting.conversion(Box, First)
def down(new): return First(spec=FirstSpec(count=new.spec.size))
"""


class Boxes:
    def __init__(self, plane, client, namespace):
        self.plane, self.client, self.namespace = plane, client, namespace
        self.group = fresh_group()
        self.source = SOURCE.replace("GROUP", self.group)
        exec(self.source, names := {"__name__": __name__})
        self.module = SimpleNamespace(**names)
        (self.wanted,) = self.module.manager.definitions()

    def box(self, name, version="v1", **spec):
        metadata = {"name": name, "namespace": self.namespace}
        return Unstructured.of(f"{self.group}/{version}", "Box")(metadata=metadata, spec=spec)

    async def store(self, kind, count, /, **spec):
        await install_crds(self.client, kind)
        boxes = (self.box(f"b{n}", kind.resource_type.version, **spec) for n in range(count))
        await asyncio.gather(*(self.client.apply(each, field_manager="user") for each in boxes))

    async def upgraded(self, count):
        await self.store(self.module.Old, count, size=1, colour="red")
        await install_crds(self.client, self.wanted)

    async def in_etcd(self):
        prefix = f"/registry/{self.group}/"
        done = await finish(*etcdctl(self.plane, "get", "--prefix", prefix, "--print-value-only"))
        objects = [json.loads(line) for line in done.out.splitlines() if line]
        return {each["metadata"]["name"]: each for each in objects}

    async def versions_in_etcd(self):
        return [each["apiVersion"].partition("/")[2] for each in (await self.in_etcd()).values()]

    async def stored_versions(self):
        crd = await self.client.get(CustomResourceDefinition, self.wanted.name)
        return list(crd.status.stored_versions)


@pytest.fixture
async def boxes(plane, client, namespace, monkeypatch):
    """`install_crds` has waited for the only API server."""
    monkeypatch.setattr(migration, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(migration, "_FIRST_BACKOFF", 0.02)
    boxes = Boxes(plane, client, namespace)
    yield boxes
    await client.delete(CustomResourceDefinition, boxes.wanted.name)


def patches(name):
    return lambda request: request.method == "PATCH" and request.path.endswith(f"/boxes/{name}")


def after(action):
    async def fault(proxy, request):
        await action()
        return await proxy.forward(request)

    return fault


async def test_the_old_version_can_go_and_its_field_managers_carry_on(
    client, boxes, capsys, monkeypatch
):
    monkeypatch.setattr(migration, "_PROGRESS_SECONDS", 0)
    await boxes.upgraded(3)
    for version, label in ("v1beta1", "a"), ("v1", "b"):
        kind, patch = type(boxes.box("", version)), {"metadata": {"labels": {label: ""}}}
        await client.patch(kind, "b2", patch, namespace=boxes.namespace)
    await Migration(client, boxes.wanted).run()
    out, err = capsys.readouterr()
    assert out == f"{boxes.wanted.name}: stored only in v1, no longer in v1beta1\n"
    assert [line.partition(": ")[2] for line in err.splitlines()] == [
        "migrating 3 of 3 objects to v1",
        *(f"{n} of 3" for n in (1, 2, 3)),
    ]
    assert (await boxes.versions_in_etcd(), await boxes.stored_versions()) == (["v1"] * 3, ["v1"])
    _, patcher = (await boxes.in_etcd())["b2"]["metadata"]["managedFields"]
    assert patcher["fieldsV1"] == {"f:metadata": {"f:labels": {".": {}, "f:a": {}, "f:b": {}}}}

    await client.apply(boxes.box("late", "v1beta1", size=1, colour="red"), field_manager="user")
    await install_crds(client, boxes.module.Box)
    untouched = await client.get(boxes.module.Box, "b0", namespace=boxes.namespace)
    await Migration(client, definition(boxes.module.Box)).run()
    assert await client.get(boxes.module.Box, "b0", namespace=boxes.namespace) == untouched
    for name in "b0", "late":
        applied = await client.apply(boxes.box(name, size=2), field_manager="user")
        assert applied["spec"] == {"size": 2}


async def test_other_writers_win_and_faults_are_outlasted(client, proxy, proxied, boxes):
    await boxes.upgraded(5)
    kind, where = boxes.module.Box, {"namespace": boxes.namespace}
    grown = boxes.box("b0", "v1beta1", size=9)
    proxy.intercept(patches("b0"), after(lambda: client.apply(grown, field_manager="user")))
    proxy.intercept(patches("b1"), after(lambda: client.delete(kind, "b1", **where)))
    proxy.intercept(patches("b2"), lose_reply)
    proxy.intercept(patches("b3"), refuse(500), times=2)
    await Migration(proxied, boxes.wanted).run()
    stored = await boxes.in_etcd()
    assert (list(stored), stored["b0"]["spec"]) == (["b0", "b2", "b3", "b4"], {"size": 9})
    entries = [entry for each in stored.values() for entry in each["metadata"]["managedFields"]]
    assert {each["apiVersion"] for each in [*stored.values(), *entries]} == {f"{boxes.group}/v1"}
    assert await boxes.stored_versions() == ["v1"]


async def test_nothing_is_trimmed_while_that_is_unsafe(client, proxy, proxied, boxes, capsys):
    await boxes.upgraded(3)
    relent = proxy.intercept(patches("b0"), refuse(409, "Conflict"), times=None)
    with pytest.raises(NotMigratable, match="the server refused 1 of 3 objects"):
        await Migration(proxied, boxes.wanted).run()
    assert f"{boxes.namespace}/b0 was refused: " in capsys.readouterr().err
    assert await boxes.versions_in_etcd() == ["v1beta1", "v1", "v1"]
    relent()

    relent = proxy.intercept(patches("b0"), refuse(500), times=None)
    with pytest.raises(KubernetesError, match=f"gave up at {boxes.namespace}/b0"):
        await Migration(proxied, boxes.wanted).run()
    relent()

    async def store_the_old_version_for_a_while():
        for old_is_stored in True, False:
            stored = "v1beta1" if old_is_stored else "v1"
            versions = [v.replace(storage=v.name == stored) for v in boxes.wanted.spec.versions]
            patch = {"spec": {"versions": versions}}
            await client.patch(CustomResourceDefinition, boxes.wanted.name, patch)

    proxy.intercept(lambda r: r.path.endswith("/status"), after(store_the_old_version_for_a_while))
    with pytest.raises(NotMigratable, match="the CRD has changed meanwhile"):
        await Migration(proxied, boxes.wanted).run()
    assert await boxes.stored_versions() == ["v1beta1", "v1"]


async def test_a_conversion_is_needed_and_used(client, proxy, proxied, boxes, tmp_path):
    module = boxes.module
    (wanted,) = module.converting.definitions()
    with pytest.raises(NotMigratable, match="the cluster has no such CRD"):
        await Migration(proxied, wanted).run()
    await boxes.store(module.First, 2, count=7)
    with pytest.raises(NotMigratable, match="the cluster stores v1alpha1, and the classes v1"):
        await Migration(proxied, wanted).run()
    await install_crds(client, wanted.merge({"spec": {"conversion": None}}))
    with pytest.raises(NotMigratable, match="lacks the manager's conversions"):
        await Migration(proxied, wanted).run()
    with pytest.raises(NotMigratable, match=r"would lose v1alpha1\.spec\.count"):
        await Migration(proxied, definition(module.Box)).run()
    assert {request.method for request in proxy.requests} == {"GET"}

    async with running_with_webhooks(module.converting, client, tmp_path):
        await Migration(client, wanted).run()
        assert [each["spec"] for each in (await boxes.in_etcd()).values()] == [{"size": 7}] * 2
    await install_crds(client, module.Box)
    assert (await client.apply(boxes.box("b0", size=7), field_manager="user"))["spec"]["size"] == 7


async def test_the_command_is_interrupted_and_repeated(client, proxy, boxes, tmp_path):
    await boxes.upgraded(2)
    quick = "\nfrom pyinformer.cli.migrate import migration\nmigration._SETTLE_SECONDS = 0\n"
    (tmp_path / "boxes.py").write_text(boxes.source + quick)
    command = *PYINFORMER, "migrate", f"--kubeconfig={proxy.kubeconfig}"
    proxy.intercept(patches("b1"), after(asyncio.Event().wait))
    process = await asyncio.create_subprocess_exec(
        *command, "boxes", cwd=tmp_path, stderr=asyncio.subprocess.PIPE
    )

    async def is_half_done():
        assert any(map(patches("b1"), proxy.requests))
        return await boxes.versions_in_etcd() == ["v1", "v1beta1"]

    await eventually(is_half_done, timeout=60)
    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()
    assert process.returncode == 130
    assert err.endswith(b"pyinformer migrate: interrupted; run it again to finish\n")
    assert await boxes.stored_versions() == ["v1beta1", "v1"]

    code, _, err = await finish(*command, "boxes:converting", cwd=tmp_path)
    assert (code, err.count("\n")) == (1, 1)
    assert err.startswith(f"pyinformer migrate: {boxes.wanted.name}: the cluster's CRD lacks")
    assert (await finish(*command, "boxes", cwd=tmp_path)).code == 0
    assert (await boxes.versions_in_etcd(), await boxes.stored_versions()) == (["v1"] * 2, ["v1"])


def test_a_manager_without_crds_is_an_error(command):
    message = "pyinformer migrate: the manager 'empty' lists no kind of its own in crds=\n"
    assert command("migrate", "big:empty") == (1, "", message)
