"""The manual's examples, run as they stand."""

import asyncio
import re
from pathlib import Path

import pytest

from objects import pod
from pyinformer.api.core.v1 import ConfigMap
from rollouts import deployment
from waiting import eventually

ROOT = Path(__file__).parents[1]


def run_examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    names = {"__name__": __name__}
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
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
