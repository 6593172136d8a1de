"""The guide's kopf operator and its port take turns on the same objects."""

import asyncio
import importlib
import json
import re
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from commands import PYINFORMER, finish
from objects import fresh_group, install_crd
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from waiting import eventually

GUIDE = (Path(__file__).parents[2] / "docs/guides/from-kopf.md").read_text()
BROKER = """
import json

def _note(*call):
    with open("calls", "a") as file:
        file.write(json.dumps(call) + "\\n")

def is_up(): return True
def depth(name): return 7
def declare(name, size): _note("declare", name, size)
def trim(name, size): _note("trim", name, size)
def delete(name): _note("delete", name)
"""
# What the guide leaves out of its kopf operator, and a handler that has kopf copy Secrets.
PRELUDE = """
import json, subprocess
import broker, kopf

def create_or_patch_config_map(namespace, config):
    text = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", **config})
    kubectl = KUBECTL, "--cache-dir=cache", "-n", namespace
    if subprocess.run([*kubectl, "create", "-f-"], input=text, text=True).returncode:
        patch = "patch", "configmap", config["metadata"]["name"], "--type=merge", "-p", text
        subprocess.run([*kubectl, *patch], check=True)

@kopf.on.login()
def login(**options): return kopf.login_with_kubeconfig(**options)

@kopf.on.create("v1", "secrets")
def note(**_): ...
"""
patiently = partial(eventually, timeout=120)


@pytest.fixture
async def port(plane, client, tmp_path, monkeypatch):
    """Writes both operators for a group of their own, and gives the port's module."""
    await install_crd(client, group := fresh_group(), "Queue", "queues")
    theirs, ours = (
        "\n".join(re.findall(f"(?ms)^```{tag}\n(.*?)^```", GUIDE)).replace("example.com", group)
        for tag in ("py", "python")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    prelude = PRELUDE.replace("KUBECTL", repr(str(plane.binary("kubectl"))))
    Path("with_kopf.py").write_text(prelude + theirs)
    Path("my_operator.py").write_text(ours)
    Path("broker.py").write_text(BROKER)
    yield importlib.import_module("my_operator")
    del sys.modules["my_operator"], sys.modules["broker"]


@asynccontextmanager
async def kopf_running(namespace):
    command = sys.executable, "-m", "kopf", "run", "--standalone", "-n", namespace, "with_kopf.py"
    process = await asyncio.create_subprocess_exec(*command)
    try:
        yield
    finally:
        process.kill()
        await process.wait()


def calls():
    return {tuple(json.loads(line)) for line in Path("calls").read_text().splitlines()}


async def test_there_and_back(client, namespace, port):
    kind, where = port.Queue, {"namespace": namespace}
    paused = {f"{kind.resource_type.group}/paused": ""}
    handled = f"{port.KOPF}last-handled-configuration"

    async def create(name, labels=None):
        metadata = ObjectMeta(name=name, labels=labels, **where)
        await client.create(kind(metadata=metadata, spec={"size": 5}))

    async def resize(name, size):
        await client.patch(kind, name, {"spec": {"size": size}}, **where)

    async def shows(sizes, finalizers=None):
        """`sizes` are those in the ConfigMaps of the queues that exist."""
        queues = await client.list(kind, **where)
        configs = {each.name: each.data["size"] for each in await client.list(ConfigMap, **where)}
        assert {each.name: configs.get(each.name) for each in queues} == sizes
        assert finalizers is None or {each.metadata.finalizers for each in queues} == {finalizers}

    async def is_at_rest_under_kopf(sizes):
        await shows(sizes, (port.KOPF_FINALIZER,))
        objects = [*await client.list(kind, **where), *await client.list(Secret, **where)]
        active = [each for each in objects if not each.metadata.labels]
        assert all(handled in each.metadata.annotations for each in active)

    for name in "kept", "dropped":
        await create(name)
    await create("paused", paused)
    await client.create(Secret(metadata=ObjectMeta(name="login", **where), data={"a": b"revoked"}))
    async with kopf_running(namespace):
        await patiently(
            partial(is_at_rest_under_kopf, {"kept": "5", "dropped": "5", "paused": None})
        )
        unchanged = await finish(*PYINFORMER, "diff", "my_operator")
        assert unchanged.code == 0, unchanged
        assert "broker" in unchanged.out
    child = await client.get(ConfigMap, "kept", **where)

    await resize("kept", 3)
    await client.delete(kind, "dropped", **where)
    before = calls()
    changed = await finish(*PYINFORMER, "diff", "my_operator")
    assert (changed.code, f"ConfigMap {namespace}/kept" in changed.out) == (1, True), changed
    assert (await client.get(ConfigMap, "kept", **where), calls()) == (child, before)

    async def is_taken_over():
        await shows({"kept": "3", "new": "5"}, (port.finalizer.name,))
        assert [each.status.size for each in await client.list(kind, **where)] == [3, 5]

    async with port.manager.running(client):
        await create("new")
        await client.delete(kind, "paused", **where)
        await patiently(is_taken_over)
        assert calls() - before == {
            *(("trim", "kept", 3), ("declare", "kept", 3), ("declare", "new", 5)),
            *(("delete", "dropped"), ("delete", "paused")),
        }
        assert (await client.get(ConfigMap, "kept", **where)).uid == child.uid

        secret = await client.patch(Secret, "login", {"data": {"a": b"new"}}, **where)
        assert b"cmV2b2tlZA==" in secret.to_json()
        await port.remove_annotations(client, Secret)
        assert b"cmV2b2tlZA==" not in (await client.get(Secret, "login", **where)).to_json()

    await port.hand_back(client)
    await resize("kept", 9)
    await client.delete(kind, "new", **where)
    async with kopf_running(namespace):
        await patiently(partial(is_at_rest_under_kopf, {"kept": "9"}))
        assert {("delete", "new"), ("declare", "kept", 9)} <= calls()
        await client.delete(kind, "kept", **where)
        await patiently(partial(shows, {}))
    assert ("delete", "kept") in calls()
