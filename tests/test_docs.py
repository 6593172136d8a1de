"""The manual's examples, run as they stand."""

import asyncio
import importlib
import re
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from objects import pod
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import Forbidden
from pyinformer.runtime.serving import listening
from pyinformer.testing import install_crds
from pyinformer.testing.webhooks import running_with_webhooks
from rollouts import deployment
from waiting import eventually

ROOT = Path(__file__).parents[1]


def run_examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    names = {"__name__": __name__}
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]+)", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_objects():
    assert run_examples("docs/objects.md")["pinned"].spec.node_name == "n1"


async def test_readme(plane, client, namespace, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    await client.create(pod("p", namespace))
    running = asyncio.create_task(run_examples("README.md")["main"]())
    try:
        await eventually(lambda: f"<Pod {namespace}/p" in capsys.readouterr().out)
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_runtime(client, namespace):
    await client.create(deployment(1, 1).merge({"metadata": {"namespace": namespace, "uid": None}}))
    async with run_examples("docs/runtime.md")["manager"].running(client):
        (note,) = await eventually(lambda: client.list(ConfigMap, namespace=namespace))
    assert (note.name, note.data) == ("web-images", {"app": "new"})


async def test_recordings():
    deleted_pods = run_examples("docs/recordings.md")["deleted_pods"]
    deleted = await deleted_pods(ROOT / "benchmarks" / "recordings" / "rollouts.jsonl.gz")
    assert len(deleted) == len(set(deleted)) == 120  # Two rollouts of sixty pods.


@pytest.mark.parametrize(
    "package", ["api", "client", "cache", "workqueue", "runtime", "runtime.crds", "testing", "cli"]
)
def test_the_reference_has_every_public_name(package):
    sections = (ROOT / "docs/reference.md").read_text().split("\n## ")
    (section,) = (text for text in sections if text.startswith(f"`pyinformer.{package}`"))
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    public = importlib.import_module(f"pyinformer.{package}").__all__
    assert sorted(re.findall(r"`(\w+)[^`]*`", first_cells)) == sorted(public)


async def test_tutorial(client, namespace):
    tutorial = run_examples("docs/tutorial.md")
    async with AsyncExitStack() as stack:

        async def run(manager):
            await install_crds(client, *manager.definitions())
            await stack.enter_async_context(manager.running(client))

        await tutorial["test_a_web_gets_its_deployment"](client, namespace, run)


async def test_manager(client, monkeypatch):
    received = []

    async def receive(request):
        received.append((request.path, await request.json()))
        return web.Response(status=204)

    async with listening(
        "inventory", "127.0.0.1:0", [web.put("/{path:.*}", receive)], 1
    ) as address:
        monkeypatch.setenv("INVENTORY_URL", f"http://{address}")
        async with run_examples("docs/manager.md")["manager"].running(client):
            await eventually(lambda: {"name": "default"} in dict(received).values())
            assert await eventually(lambda: dict(received).get("/count")) >= 4


async def test_webhooks(client, namespace, tmp_path):
    async with running_with_webhooks(run_examples("docs/webhooks.md")["manager"], client, tmp_path):
        assert "created-by" in (await client.create(pod("p", namespace))).metadata.annotations
        with pytest.raises(Forbidden, match="the host's network"):
            await client.create(pod("q", namespace, host_network=True))
