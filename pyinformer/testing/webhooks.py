"""Having a test's API server call a manager's webhooks, on loopback."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.admissionregistration.v1 import WebhookClientConfig
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.client import Client, ServerError
from pyinformer.runtime import Manager, Serving
from pyinformer.runtime.manager.manager import manager_spec
from pyinformer.runtime.manifests.webhooks import configurations
from pyinformer.testing.control_plane.pki import Authority
from pyinformer.testing.polling import eventually

_CANARY = "canary.pyinformer.test"


def _make_certificates(directory: Path) -> bytes:
    directory.mkdir()
    authority = Authority(directory, "ca")
    authority.issue("tls", "webhook")
    return authority.certificate.read_bytes()


@asynccontextmanager
async def running_with_webhooks(
    manager: Manager, client: Client, scratch: Path
) -> AsyncIterator[None]:
    """Runs the manager, and has the API server call its webhooks until the block ends."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    ca_bundle = await asyncio.to_thread(_make_certificates, scratch / name)
    serving = Serving(webhooks="127.0.0.1:0", certificates=scratch / name)

    def reach(path: str) -> WebhookClientConfig:
        url = f"https://{manager.addresses['webhooks']}{path}"
        return WebhookClientConfig(url=url, ca_bundle=ca_bundle)

    async with manager.running(client, serving=serving), AsyncExitStack() as stack:
        for each in configurations(manager_spec(manager), ObjectMeta(name=name), reach, ()):
            await stack.enter_async_context(registered(client, each, reach("/absent")))
        yield


@asynccontextmanager
async def registered(
    client: Client, configuration: Resource, nowhere: WebhookClientConfig
) -> AsyncIterator[None]:
    """The configuration is in force for exactly the block. Calls to `nowhere` must fail."""
    hooks = [*configuration.to_dict()["webhooks"], _canary(configuration, nowhere)]
    await client.create(configuration.merge({"webhooks": hooks}))
    try:
        await eventually(partial(_is_in_force, client, configuration, True))
        yield
    finally:
        await client.delete(type(configuration), configuration.name)
        await eventually(partial(_is_in_force, client, configuration, False))


def _labels(configuration: Resource) -> dict[str, str]:
    return {configuration.resource_type.kind: configuration.name}


def _canary(configuration: Resource, nowhere: WebhookClientConfig) -> dict[str, Any]:
    """A webhook that always fails. Its failure shows that the configuration is in force."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["clusterroles"]}
    return {
        "name": _CANARY,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": nowhere,
        "objectSelector": {"matchLabels": _labels(configuration)},
        "rules": [{**rule, "operations": ["CREATE"]}],
    }


async def _is_in_force(client: Client, configuration: Resource, expected: bool) -> bool:
    metadata = ObjectMeta(name=configuration.name, labels=_labels(configuration))
    try:
        await client.create(ClusterRole(metadata=metadata), dry_run=True)
    except ServerError as error:
        return expected and _CANARY in str(error)
    return not expected
