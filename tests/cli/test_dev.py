"""`pyinformer dev` as a process. Its cluster is slow to start, so one test tells the story."""

import asyncio
import re
import signal
import subprocess
from pathlib import Path

import pytest

from commands import PYINFORMER, finish
from processes import mentioning
from pyinformer import Client
from pyinformer.api import Unstructured
from pyinformer.api.admissionregistration.v1 import ValidatingWebhookConfiguration
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.cli.dev.sources import Sources
from pyinformer.client import Forbidden
from waiting import eventually

OPERATOR = """
import os, subprocess, sys
from pyinformer import CustomResource, Manager, Model
from pyinformer.api.core.v1 import Secret
from pyinformer.runtime import Denied, Permission

class WebSpec(Model):
    image: str
    # more fields

class WebStatus(Model):
    secrets: int = -1

class Web(CustomResource[WebSpec, WebStatus], group="example.com", version="v1"): ...

manager = Manager("web", permissions=[])

@manager.controller(Web)
async def reconcile(web, ctx):
    if web.spec.image == "crash":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", __file__])
        os._exit(3)
    await ctx.set_status(web, WebStatus(secrets=len(await ctx.client.list(Secret))))

@manager.validating(Web)
async def check(web, admission):
    if web.spec.image == "bad":
        raise Denied("the first rule")
"""
Web = Unstructured.of("example.com/v1", "Web")


def web(name, **spec):
    return Web.from_dict({"metadata": {"name": name}, "spec": spec})


async def test_it_follows_saves_survives_mistakes_and_leaves_nothing(tmp_path):
    source, output = tmp_path / "web.py", tmp_path / "output"
    source.write_text(OPERATOR)
    read_up_to = 0

    async def shown(pattern):
        nonlocal read_up_to

        def search():
            text = output.read_text()
            found = re.compile(pattern).search(text, read_up_to)
            assert found, text
            return found

        found = await eventually(search, 150)
        read_up_to = found.end()
        return found

    async def story(client):
        running = "web is running with its RBAC, the CRD webs.example.com, the webhook check"
        await shown(running)
        assert [each.name for each in await client.list(StorageClass)] == ["standard"]
        with pytest.raises(Forbidden, match="the first rule"):
            await client.create(web("a", image="bad"))
        await client.create(web("a", image="good"))
        await shown(re.escape('add Permission(Secret, ["list"])'))
        await shown("Web default/a: failed, retrying: secrets is forbidden")

        source.write_text(OPERATOR + "def broken(:\n")
        await shown(
            r'reloading, since web.py changed\n(?s:.*)web.py", line \d+\n.*\n.*\nSyntaxError'
        )
        await shown("exited with status 1. Waiting for the next save")

        source.write_text(
            OPERATOR.replace("permissions=[]", 'permissions=[Permission(Secret, ["list"])]')
            .replace("# more fields", "size: int = 7")
            .replace("first rule", "second rule")
        )
        await eventually(lambda: output.read_text().count(running) == 2, 60)
        await shown(r"Web default/a: done .*\n.*\n  write    replace Web default/a \(status\)")
        with pytest.raises(Forbidden, match="the second rule"):
            await client.create(web("b", image="bad"))
        crashing = await client.create(web("b", image="crash"))
        assert crashing.to_dict()["spec"]["size"] == 7
        await shown("exited with status 3. Waiting for the next save")
        assert not await client.list(ValidatingWebhookConfiguration)
        assert not mentioning(source)

        await client.delete(Web, "b", namespace="default")
        source.write_text(OPERATOR)
        await shown(re.escape('add Permission(Secret, ["list"])'))

    command = [*PYINFORMER, "dev", "web", "--nodes=1", "--trace-address=off"]
    with (
        output.open("w") as sink,
        subprocess.Popen(command, cwd=tmp_path, stdout=sink, stderr=sink) as dev,
    ):
        try:
            kubeconfig = Path((await shown(r"export KUBECONFIG=(.*)"))[1])
            async with Client.connect(kubeconfig=kubeconfig) as client:
                await story(client)
        finally:
            dev.send_signal(signal.SIGTERM)
    assert dev.returncode == 0
    assert "Traceback" not in output.read_text()
    assert not mentioning(kubeconfig.parent)
    assert not kubeconfig.parent.exists()


async def test_a_missing_module_is_reported_before_any_cluster_starts(tmp_path):
    done = await finish(*PYINFORMER, "dev", "absent", cwd=tmp_path)
    message = "pyinformer dev: there is no module 'absent' here or among those installed\n"
    assert done == (1, "", message)


async def test_only_sources_and_named_files_cause_a_reload(tmp_path, monkeypatch):
    here, package, settings = tmp_path / "here", tmp_path / "src" / "shop_op", tmp_path / "a.ini"
    (here / ".venv").mkdir(parents=True)
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit")
    monkeypatch.chdir(here)
    monkeypatch.syspath_prepend(package.parent)
    changes = Sources.of("shop_op.main:manager", [settings]).changes()
    counted = {here / "pod.yaml", package / "main.py", settings}
    ignored = {here / "state.json", here / ".venv" / "x.py", tmp_path / "other.py"}
    seen = set()

    async def collect():
        async for files in changes:
            seen.update(files)

    async def saves_are_seen():
        for path in *ignored, *counted:
            path.write_text("")
        return seen >= counted

    collecting = asyncio.create_task(collect())
    try:
        await eventually(saves_are_seen)
    finally:
        collecting.cancel()
        await asyncio.wait([collecting])
    assert seen == counted
