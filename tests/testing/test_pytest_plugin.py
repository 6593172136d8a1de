"""The plugin, as pytest loads it in a user's project."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pyinformer
import pyinformer.testing

ROOT = Path(__file__).parents[2]

OPERATOR = """
from pyinformer import CustomResource, Manager, Model

class WebSpec(Model):
    image: str

class WebStatus(Model):
    image: str = ""

class Web(CustomResource[WebSpec, WebStatus], group="example.com", version="v1"): ...

manager = Manager("web")

@manager.controller(Web)
async def reconcile(web, ctx):
    await ctx.set_status(web, WebStatus(image=web.spec.image))
"""

MORE_TESTS = """

import asyncio
from functools import partial

from pyinformer import Manager
from pyinformer.api import with_owner
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.client import Client, Forbidden
from pyinformer.runtime import Permission
from pyinformer.testing import refuse

@pytest.mark.asyncio
async def test_pods_run(kube_client, kube_namespace, kube_nodes):
    metadata = {"name": "p", "namespace": kube_namespace, "finalizers": ["example.com/stay"]}
    spec = {"containers": [{"name": "app", "image": "app:1"}]}
    await kube_client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))

    async def running():
        assert (await kube_client.get(Pod, "p", namespace=kube_namespace)).status.phase == "Running"

    await eventually(running, 90)

@pytest.mark.asyncio
async def test_a_stateful_set_starts_grows_and_is_collected(
    kube_client, kube_namespace, kube_run_manager, kube_controllers
):
    await kube_run_manager(manager)
    metadata = ObjectMeta(name="db", namespace=kube_namespace)
    web = await kube_client.create(Web(metadata=metadata, spec=WebSpec(image="db:1")))
    labels, containers = {"app": "db"}, [{"name": "db", "image": "db:1"}]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    await kube_client.create(with_owner(StatefulSet(metadata=metadata, spec=spec), web))

    async def sizes_are(*sizes):
        (found,) = await kube_client.list(StatefulSet)
        assert found.status.ready_replicas == 2
        claims = await kube_client.list(PersistentVolumeClaim)
        assert sizes == tuple(str(each.status.capacity["storage"]) for each in claims)

    await eventually(partial(sizes_are, "1Gi", "1Gi"), 90)
    larger = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
    await kube_client.patch(PersistentVolumeClaim, "data-db-0", larger, namespace=kube_namespace)
    await eventually(partial(sizes_are, "2Gi", "1Gi"))
    await kube_client.delete(Web, "db", namespace=kube_namespace)

    async def collected():
        for kind in StatefulSet, Pod, PersistentVolumeClaim, PersistentVolume:
            assert not await kube_client.list(kind)

    await eventually(collected, 90)
    # This one is left for the fixture to remove.
    await kube_client.create(PersistentVolumeClaim(metadata=metadata, spec=claim))
    await eventually(lambda: kube_client.list(PersistentVolume))

@pytest.mark.asyncio
async def test_faults(kube_faults):
    kube_faults.intercept(lambda request: True, refuse(403))
    async with Client.connect(kubeconfig=kube_faults.kubeconfig) as client:
        with pytest.raises(Forbidden, match="injected"):
            await client.list(Node)

@pytest.mark.asyncio
async def test_nothing_is_left_over(kube_client, kube_run_manager, kube_namespace):
    assert manager.problems() == ["not running"]
    for kind in Web, Pod, Node, PersistentVolume, StorageClass:
        assert not await kube_client.list(kind)
    assert not await kube_client.list(ClusterRole, selector="app.kubernetes.io/name")
    names = {namespace.name for namespace in await kube_client.list(Namespace)}
    assert {name for name in names if name.startswith("test-")} == {kube_namespace}
    await kube_run_manager(manager)
    assert manager.problems() == []

@pytest.mark.asyncio
@pytest.mark.parametrize("options", [{}, {"rbac": False}], ids=["default", "administrator"])
async def test_rights(kube_run_manager, kube_namespace, options):
    managers, both_run, outcomes = [Manager("twin"), Manager("twin")], asyncio.Event(), []

    @managers[0].task(permissions=[Permission(Node, ["list"])])
    async def read(ctx):
        await both_run.wait()
        try:
            await ctx.client.list(Node)
            await ctx.client.list(Pod)
            outcomes.append("allowed")
        except Forbidden as error:
            ctx.log.warning("%s", error)
            outcomes.append("refused")

    for each in managers:
        await kube_run_manager(each, **options)
    both_run.set()
    assert await eventually(lambda: outcomes) == ["allowed"]
"""

# The tests share one loop, which the start of a control plane must not disturb.
AUTO_MODE = """
import asyncio
import pytest

@pytest.fixture(scope="session")
def kube_plane_options():
    return {"scheduler": False}

async def test_before():
    await asyncio.sleep(0)

async def test_a_client(kube_plane, kube_client):
    assert (await kube_client.discover()).kinds
    assert not (kube_plane.directory / "kube-scheduler.log").exists()
"""

WITHOUT_THE_EXTRA = """
import sys

def test_nothing_heavy_was_imported():
    assert {name for name in sys.modules if name.startswith(("pyinformer", "aiohttp"))} == {
        "pyinformer", "pyinformer.testing", "pyinformer.testing.pytest_plugin"
    }

def test_a_fixture(kube_client): ...
"""


def run_pytest(directory, *arguments, prelude=""):
    """Only the plugins that are named load, ours by its entry point's module."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["pyinformer"]
    script = f"import sys, pytest\n{prelude}\nsys.exit(pytest.main())"
    done = subprocess.run(
        [sys.executable, "-c", script, "-Werror", *arguments, "-p", plugin],
        cwd=directory,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    return done.stdout + done.stderr


def test_the_manuals_test_and_others_in_strict_mode(tmp_path):
    guide = (ROOT / "docs/guides/testing.md").read_text()
    example = "\n".join(re.findall(r"(?s)```python\n(.*?)```", guide)[:2])
    (tmp_path / "web.py").write_text(OPERATOR)
    (tmp_path / "test_web.py").write_text(example + MORE_TESTS)
    scope = "-oasyncio_default_fixture_loop_scope=function"  # pytest-asyncio warns without it.
    output = run_pytest(tmp_path, "-p", "pytest_asyncio.plugin", "--asyncio-mode=strict", scope)
    assert "= 1 failed, 7 passed in" in output, output
    assert "FAILED test_web.py::test_rights[default]" in output
    advice = output.partition("- RBAC -")[2]
    assert re.findall(r"add (Permission.*) to", advice) == ['Permission(Pod, ["list"])']
    assert "rbac=False" in advice


def test_auto_mode_with_one_loop_and_options(tmp_path):
    (tmp_path / "test_auto.py").write_text(AUTO_MODE)
    scopes = [f"-oasyncio_default_{user}_loop_scope=session" for user in ("fixture", "test")]
    output = run_pytest(tmp_path, "-p", "pytest_asyncio.plugin", "--asyncio-mode=auto", *scopes)
    assert "= 2 passed in" in output, output


def test_it_is_light_and_harmless_without_the_extra(tmp_path):
    (tmp_path / "test_plain.py").write_text(WITHOUT_THE_EXTRA)
    absent = "sys.modules.update(pytest_asyncio=None, cryptography=None, rattler=None)"
    output = run_pytest(tmp_path, prelude=absent)
    assert "= 1 passed, 1 error in" in output, output
    assert "kube_client needs pytest-asyncio; install pyinformer with its 'testing' extra" in output


@pytest.mark.parametrize("package", [pyinformer, pyinformer.testing])
def test_every_name_of_a_lazy_package_resolves(package):
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "Absent")
