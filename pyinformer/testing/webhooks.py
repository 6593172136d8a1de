"""Having a test's API server call a manager's webhooks, on loopback."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.admissionregistration.v1 import WebhookClientConfig
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.client import Client, ServerError
from pyinformer.runtime import LeaderElection, Manager, Serving
from pyinformer.runtime.manifests.webhooks import Reach, configurations, converted_by, is_converted
from pyinformer.testing.control_plane.pki import Authority
from pyinformer.testing.crds import crds_to_install, install_crds
from pyinformer.testing.polling import eventually

_CANARY = "canary.pyinformer.test"


def loopback_certificates(directory: Path) -> bytes:
    """Makes the directory with tls.crt and tls.key, and returns the CA's certificate."""
    directory.mkdir()
    authority = Authority(directory, "ca")
    authority.issue("tls", "webhook")
    return authority.certificate.read_bytes()


@asynccontextmanager
async def running_with_webhooks(
    manager: Manager,
    admin: Client,
    scratch: Path,
    client: Client | None = None,
    election: LeaderElection | None = None,
) -> AsyncIterator[None]:
    """Installs the manager's CRDs and runs it, with `client` if given, until the block ends.

    The API server calls its webhooks meanwhile.
    """
    crds = await crds_to_install(manager, admin)
    await install_crds(admin, *filterfalse(is_converted, crds))
    if not manager.spec.serves_webhooks:
        async with manager.running(client or admin, leader_election=election):
            yield
        return
    directory = scratch / f"test-{uuid.uuid4().hex[:10]}"
    ca_bundle = await asyncio.to_thread(loopback_certificates, directory)
    serving = Serving(webhooks="127.0.0.1:0", certificates=directory)

    def reach(path: str) -> WebhookClientConfig:
        url = f"https://{manager.addresses['webhooks']}{path}"
        return WebhookClientConfig(url=url, ca_bundle=ca_bundle)

    async with (
        manager.running(client or admin, leader_election=election, serving=serving),
        installed(manager, crds, admin, reach),
    ):
        try:
            yield
        finally:
            # Objects must stay readable once the webhook has gone, so that they can be cleared out.
            await install_crds(admin, *map(without_conversion, filter(is_converted, crds)))


def without_conversion(crd: CustomResourceDefinition) -> CustomResourceDefinition:
    return crd.merge({"spec": {"conversion": None}})


@asynccontextmanager
async def installed(
    manager: Manager, crds: Iterable[CustomResourceDefinition], admin: Client, reach: Reach
) -> AsyncIterator[None]:
    """Installs those of `crds` that a serving manager converts, and its admission webhooks for the
    length of the block."""
    await install_crds(admin, *(converted_by(reach, crd) for crd in crds if is_converted(crd)))
    metadata = ObjectMeta(name=f"test-{uuid.uuid4().hex[:10]}")
    async with AsyncExitStack() as stack:
        for each in configurations(manager.spec, metadata, reach, ()):
            await stack.enter_async_context(registered(admin, each, reach("/absent")))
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
