"""The Go binary has no cloud controllers, so these follow their documented behaviour."""

from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from commands import kubectl
from kcm import command_line, wiring
from kcm_controllers.cloud import static
from pyinformer.api.core.v1 import Event, Node, Service
from pyinformer.client import NotFound

STATIC_PROVIDER = static.provider
RBAC = Path(__file__).parents[3] / "deploy" / "cloud-controller-manager-rbac.yaml"
ACCOUNT = "system:serviceaccount:kube-system:cloud-controller-manager"


@pytest.fixture
async def separate_kubeconfig(plane):
    await kubectl(plane, "apply", "-f", RBAC)
    return plane.kubeconfig_for(ACCOUNT)


@pytest.fixture
def identity(plane):
    kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
    return [f"--kubeconfig={kubeconfig}", "--use-service-account-credentials"]


@pytest.fixture
def cloud(identity, tmp_path, caplog, monkeypatch):
    """Runs kcm's cloud controllers, under their stock roles, with a config file or a `Provider`."""

    @asynccontextmanager
    async def cloud(config, *arguments):
        file = tmp_path / "cloud.yaml"
        settings = command_line.parse(
            [
                *identity,
                "--controllers=service,route,cloud-node,cloud-node-lifecycle",
                *("--cloud-provider=static", f"--cloud-config={file}", "--kube-api-qps=500"),
                *arguments,
            ]
        )
        if isinstance(config, str):
            file.write_text(config)
            monkeypatch.setattr(static, "provider", STATIC_PROVIDER)
        else:
            monkeypatch.setattr(static, "provider", lambda *_: config)
        async with wiring.assembled(settings) as (manager, client), manager.running(client):
            await manager.wait_for_sync(60)
            yield
        assert "forbidden" not in caplog.text

    return cloud


@pytest.fixture
async def create(client, namespace):
    """Creates a Node or a Service, which goes afterwards, since these controllers see them all."""
    made = []

    async def create(kind, name, metadata=None, **members):
        where = {"namespace": namespace} if kind is Service else {}
        manifest = {"metadata": {"name": name, **where, **(metadata or {})}, **members}
        made.append(await client.create(kind.from_dict(manifest)))
        return made[-1]

    yield create
    for obj in made:
        with suppress(NotFound):
            patch = {"metadata": {"finalizers": None}}
            await client.patch(type(obj), obj.name, patch, namespace=obj.namespace)
            await client.delete(type(obj), obj.name, namespace=obj.namespace)


@pytest.fixture
def reasons(client):
    async def reasons(obj):
        events = await client.list(Event, field_selector={"involvedObject.uid": obj.uid})
        return {event.reason for event in events}

    return reasons


@pytest.fixture
def node_named(client):
    return lambda name: client.get(Node, name)
