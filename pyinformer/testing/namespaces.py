"""A namespace for one test, on a control plane with no controllers to set it up or clear it out."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pyinformer.api import PartialObjectMetadata, ResourceType, Unstructured
from pyinformer.api.core.v1 import Namespace, NamespaceSpec, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, ApiError, Client, NotFound, retry_on_conflict


async def create_namespace(client: Client, name: str) -> None:
    """Creates what is missing of the namespace and of the service account that its pods need."""
    with suppress(AlreadyExists):
        await client.create(Namespace(metadata=ObjectMeta(name=name)))
    with suppress(AlreadyExists):  # The tests may run a controller manager of their own.
        await client.create(ServiceAccount(metadata=ObjectMeta(name="default", namespace=name)))


@asynccontextmanager
async def fresh_namespace(client: Client) -> AsyncIterator[str]:
    """A namespace that admits pods at once. It is emptied afterwards, to spare later tests."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    await create_namespace(client, name)
    try:
        yield name
    finally:
        with suppress(NotFound):
            await _remove(client, name)


async def _remove(client: Client, name: str) -> None:
    await client.delete(Namespace, name)  # From here on nothing can be created in it.
    await asyncio.gather(
        *(
            _remove_all(client, kind.resource_type, name)
            for kind in (await client.discover()).kinds
            if kind.preferred and kind.resource_type.namespaced and {"list", "delete"} <= kind.verbs
        )
    )

    async def finalize() -> None:
        namespace = await client.get(Namespace, name)
        await client.replace(namespace.replace(spec=NamespaceSpec()), subresource="finalize")

    await retry_on_conflict(finalize)


async def _remove_all(client: Client, named: ResourceType, namespace: str) -> None:
    kind = PartialObjectMetadata.of(Unstructured.of(named.api_version, named.kind))
    # A test's webhook or policy may refuse a deletion, which must not fail the test.
    with suppress(ApiError):
        for obj in await client.list(kind, namespace=namespace):
            with suppress(ApiError):
                if obj.metadata.finalizers:
                    patch = {"metadata": {"finalizers": None}}
                    await client.patch(kind, obj.name, patch, namespace=namespace)
                await client.delete(
                    kind,
                    obj.name,
                    namespace=namespace,
                    propagation="Background",
                    grace_period_seconds=0,
                )
