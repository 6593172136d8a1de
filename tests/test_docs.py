"""The manual's examples, run as they stand."""

import ast
import asyncio
import contextlib
import importlib
import inspect
import re
import sys
from pathlib import Path
from types import FunctionType, SimpleNamespace

import pytest
from aiohttp import web

from objects import config_map, pod
from pyinformer import Client, RateLimitingQueue, SharedInformerFactory, workqueue
from pyinformer.api import content_hash, with_owner
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod, Service
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Forbidden
from pyinformer.runtime.listening import listening
from pyinformer.testing import ControlPlane, install_crds, refuse
from pyinformer.testing.webhooks import running_with_webhooks
from rollouts import deployment
from tools import manual
from waiting import eventually

ROOT = Path(__file__).parents[1]


def prose_of(page):
    return re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.M)
    return [re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*/*.md")],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_site_lists_every_page():
    sections = [
        each for section in manual.navigation(ROOT / "README.md")[1:] for each in section.values()
    ]
    pages = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}
    assert pages - {page for section in sections for page in section} == set()


def undocumented(name, found):
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        return
    if not found.__doc__ or found.__doc__.startswith(f"{found.__name__}("):
        yield name
    for base in getattr(found, "__mro__", ()):
        for member, value in vars(base).items():
            is_ours = base.__module__.startswith("pyinformer") and not member.startswith("_")
            is_code = isinstance(value, FunctionType | property | classmethod | staticmethod)
            if is_ours and is_code and not inspect.getdoc(getattr(found, member)):
                yield f"{base.__name__}.{member}"


@pytest.mark.parametrize(
    "package", ["api", "client", "cache", "workqueue", "runtime", "runtime.crds", "testing", "cli"]
)
def test_every_public_name_has_a_docstring(package):
    module = importlib.import_module(f"pyinformer.{package}")
    assert {
        each for name in module.__all__ for each in undocumented(name, getattr(module, name))
    } == set()


async def run_block(code, names):
    """It may await outside a function."""
    running = eval(compile(code, "<block>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if running is not None:
        await running


@contextlib.asynccontextmanager
async def in_background(coroutine):
    running = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        running.cancel()
        await asyncio.wait([running])


class Programs:
    """What the programs of a manual must do. tests/compatibility runs the released ones too."""

    def text_of(self, page):
        raise NotImplementedError

    def blocks(self, page):
        return re.findall(r"^```python\n(.*?)^```", self.text_of(page), re.S | re.M)

    def run_examples(self, page):
        names = {"__name__": __name__}
        exec(compile("\n".join(self.blocks(page)), page, "exec"), names)
        return names

    @pytest.fixture
    def kube_plane(self, plane):
        return plane

    def test_objects(self):
        assert self.run_examples("docs/reference/objects.md")["pinned"].spec.node_name == "n1"

    async def test_informers(self, plane, client, namespace, monkeypatch, capsys):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        await client.create(pod("p", namespace))
        async with in_background(self.run_examples("docs/guides/informers.md")["main"]()):
            await eventually(lambda: f"<Pod {namespace}/p" in capsys.readouterr().out)

    async def test_children(self, client, namespace):
        await client.create(
            deployment(1, 1).merge({"metadata": {"namespace": namespace, "uid": None}})
        )
        async with self.run_examples("docs/guides/children.md")["manager"].running(client):
            (note,) = await eventually(lambda: client.list(ConfigMap, namespace=namespace))
            (service,) = await eventually(lambda: client.list(Service, namespace=namespace))
        assert (service.controller_ref.name, service.spec.ports[0].port) == ("web", 80)
        assert (note.name, note.data) == ("web-images", {"app": "new"})

    async def test_clusters(self, plane, client, monkeypatch):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        main = self.run_examples("docs/guides/clusters.md")["main"]
        labelled = {"metadata": {"labels": {"example.com/spread": "true"}}}
        async with (
            ControlPlane(scheduler=False) as edge,
            Client.connect(kubeconfig=edge.kubeconfig) as member,
        ):
            for each in client, member:
                await each.create(Namespace(metadata=ObjectMeta(name="fleet")))
            await client.create(config_map("settings", "fleet", colour="blue").merge(labelled))
            async with in_background(main(edge.kubeconfig)):
                (copy,) = await eventually(lambda: member.list(ConfigMap, namespace="fleet"))
        assert copy.data == {"colour": "blue"}

    async def test_recordings(self):
        deleted_pods = self.run_examples("docs/guides/recordings.md")["deleted_pods"]
        deleted = await deleted_pods(ROOT / "benchmarks" / "recordings" / "rollouts.jsonl.gz")
        assert len(deleted) == len(set(deleted)) == 120  # Two rollouts of sixty pods.

    async def test_tutorial(self, kube_client, kube_namespace, kube_run_manager):
        test = self.run_examples("docs/getting-started/tutorial.md")[
            "test_a_web_gets_its_deployment"
        ]
        await test(kube_client, kube_namespace, kube_run_manager)

    async def test_custom_resources(self, client):
        guide = self.run_examples("docs/guides/custom-resources.md")
        for crd in guide["crd"], guide["sites"]:
            applied = await client.apply(crd, field_manager="manual", force=True, dry_run=True)
            assert applied.spec.versions == crd.spec.versions

    async def test_client(self, plane, client, namespace, monkeypatch, capsys):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        listing, watching = self.blocks("docs/reference/client.md")
        await client.create(
            pod(namespace, "default").merge({"metadata": {"labels": {"app": "web"}}})
        )
        await run_block(listing, names := {})
        assert f"default/{namespace} Pending" in capsys.readouterr().out
        async with in_background(run_block(watching, names | {"client": client})):
            await eventually(lambda: f"ADDED default/{namespace}" in capsys.readouterr().out)
        await client.delete(Pod, namespace, namespace="default")

    async def test_informer_reference(self, plane, client, namespace, monkeypatch, capsys):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        handling, streaming = self.blocks("docs/reference/informers.md")
        await client.create(pod("p", namespace).merge({"metadata": {"labels": {"app": "web"}}}))
        names = {"Client": Client, "SharedInformerFactory": SharedInformerFactory, "Pod": Pod}
        await run_block(handling, names)
        assert f"<Pod {namespace}/p" in capsys.readouterr().out
        published = asyncio.Queue()
        async with SharedInformerFactory(client) as informers:
            names = {"pods": informers.informer(Pod, namespace=namespace), "publish": published.put}
            async with in_background(run_block(streaming, names)):
                await eventually(published.qsize)
        assert published.get_nowait().object.name == "p"

    async def test_work_queue(self):
        queue, tries = RateLimitingQueue(), []

        async def reconcile(key):
            tries.append(key)
            if len(tries) == 1:
                raise ValueError
            queue.shut_down()

        names = {"contextlib": contextlib, "reconcile": reconcile, **vars(workqueue)}
        await run_block(*self.blocks("docs/reference/workqueue.md"), names)
        queue.add("key")
        await names["worker"](queue)
        assert tries == ["key", "key"]

    async def test_pods(self, client, proxy, proxied, namespace):
        """The exec gets no further than the proxy, since simulated pods run nothing."""
        await run_block(self.blocks("docs/guides/pods.md")[0], names := {})
        await client.create(
            pod("p", namespace).merge({"metadata": {"labels": {"app": "postgres"}}})
        )
        running = {"status": {"phase": "Running"}}
        await client.patch(Pod, "p", running, namespace=namespace, subresource="status")
        proxy.intercept(lambda request: request.path.endswith("/exec"), refuse(403), times=None)
        async with names["manager"].running(proxied):
            wanted = f"/api/v1/namespaces/{namespace}/pods/p/exec"
            sent = await eventually(
                lambda: [each for each in proxy.requests if each.path == wanted]
            )
        assert sent[0].query["command"] == "pg_isready"

    async def test_background_work(self, client, monkeypatch):
        received = []

        async def receive(request):
            received.append((request.path, await request.json()))
            return web.Response(status=204)

        async with listening(
            "inventory", "127.0.0.1:0", [web.put("/{path:.*}", receive)], 1
        ) as address:
            monkeypatch.setenv("INVENTORY_URL", f"http://{address}")
            async with self.run_examples("docs/guides/background-work.md")["manager"].running(
                client
            ):
                await eventually(lambda: {"name": "default"} in dict(received).values())
                assert await eventually(lambda: dict(received).get("/count")) >= 4
                await eventually(
                    lambda: {"/audits/default", "/heartbeats/default"} <= {*dict(received)}
                )

    async def test_webhooks(self, client, namespace, tmp_path):
        async with running_with_webhooks(
            self.run_examples("docs/guides/webhooks.md")["manager"], client, tmp_path
        ):
            assert "created-by" in (await client.create(pod("p", namespace))).metadata.annotations
            with pytest.raises(Forbidden, match="the host's network"):
                await client.create(pod("q", namespace, host_network=True))

    async def test_status(self, client, namespace):
        guide = self.run_examples("docs/guides/status.md")
        kind, manager = guide["Backup"], guide["manager"]
        failures = self.run_examples("docs/guides/debugging.md")["failures"]
        await install_crds(client, kind)
        for name, claim in {"waiting": "data", "wrong": "other/data"}.items():
            metadata = ObjectMeta(name=name, namespace=namespace)
            await client.create(kind(metadata=metadata, spec=guide["BackupSpec"](claim=claim)))

        async def conditions():
            return (await client.get(kind, "waiting", namespace=namespace)).status.conditions

        async with manager.running(client):
            (ready,) = await eventually(conditions)
            (failure,) = await eventually(lambda: failures(manager, "Backup", "wrong", namespace))
        assert (ready.status, ready.reason, ready.observed_generation) == (
            "False",
            "ClaimMissing",
            1,
        )
        assert failure == "failed, giving up until it changes: spec.claim names another namespace"

    async def test_triggers(self, client, namespace):
        metadata = {"namespace": namespace, "uid": None, "annotations": {"example.com/config": "c"}}
        await client.create(deployment(1, 1).merge({"metadata": metadata}))

        async def has_restarted_for(config):
            template = (await client.get(Deployment, "web", namespace=namespace)).spec.template
            return content_hash(config) in template.metadata.annotations.values()

        async with self.run_examples("docs/guides/triggers.md")["manager"].running(client):
            first = await client.create(config_map("c", namespace))
            await eventually(lambda: has_restarted_for(first))
            second = await client.replace(first.replace(data={"changed": "yes"}))
            await eventually(lambda: has_restarted_for(second))

    async def test_finalizers(self, client, namespace, tmp_path, monkeypatch):
        monkeypatch.setenv("DATA_DIRECTORY", str(tmp_path))
        labelled = {"metadata": {"labels": {"example.com/directory": ""}}}
        async with self.run_examples("docs/guides/finalizers.md")["manager"].running(client):
            config = await client.create(config_map("c", namespace).merge(labelled))
            await eventually((tmp_path / config.uid).exists)
            await client.delete(ConfigMap, "c", namespace=namespace)

            async def is_gone():
                return not await client.list(ConfigMap, namespace=namespace)

            await eventually(is_gone)
        assert not (tmp_path / config.uid).exists()

    async def test_production(self, plane, monkeypatch, caplog):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        caplog.set_level("INFO")
        guide = self.run_examples("docs/guides/production.md")
        async with in_background(guide["main"]("127.0.0.1:0")):
            await eventually(lambda: "default: hello" in caplog.text)
            assert "acquired the Lease default/greeter" in caplog.text
            assert list(guide["manager"].addresses) == ["health"]

    async def test_from_kopf(self, client, namespace, monkeypatch):
        queues = {}
        broker = SimpleNamespace(
            is_up=lambda: True, declare=queues.__setitem__, delete=queues.pop, depth=lambda _: 7
        )
        monkeypatch.setitem(sys.modules, "broker", broker)
        guide = self.run_examples("docs/guides/from-kopf.md")
        kind = guide["Queue"]
        await install_crds(client, kind)
        finalizers = ["kopf.zalando.org/KopfFinalizerMarker"]
        metadata = ObjectMeta(name="q", namespace=namespace, finalizers=finalizers)
        queue = await client.create(kind(metadata=metadata, spec={"size": 3}))
        await client.create(with_owner(config_map("q", namespace), queue))

        async def is_taken_over():
            found = await client.get(kind, "q", namespace=namespace)
            assert (found.status.size, found.status.depth, queues) == (3, 7, {"q": 3})
            assert found.metadata.finalizers == ("example.com/queue",)
            assert (await client.get(ConfigMap, "q", namespace=namespace)).data == {"size": "3"}

        async with guide["manager"].running(client):
            await eventually(is_taken_over)
            await client.delete(kind, "q", namespace=namespace)
            await eventually(lambda: not queues)


class TestManual(Programs):
    def text_of(self, page):
        return (ROOT / page).read_text()
