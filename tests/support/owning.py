"""Owners and dependents, and kinds that come and go, for the tests of what deletes things."""

import uuid
from contextlib import asynccontextmanager, suppress

from objects import fresh_group, install_crd
from ports import free_port
from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apiregistration.v1 import APIService
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import NotFound
from waiting import eventually

PATIENCE = 100
"""Seconds; the Go binary discovers kinds every 30."""


def reference(owner, block=False, **changes):
    kind = owner.resource_type
    identity = {"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.name}
    return {**identity, "uid": owner.uid, "blockOwnerDeletion": block, **changes}


def dead_reference(**changes):
    identity = {"apiVersion": "v1", "kind": "ConfigMap", "name": "never-was"}
    return {**identity, "uid": str(uuid.uuid4()), **changes}


def asks(method, suffix):
    return lambda request: request.method == method and request.path.endswith(suffix)


async def repeated(proxy, matches, times=2):
    """Wait for more such requests. By the second, the answer to the first has been acted on."""
    start = len(proxy.requests)
    await eventually(lambda: sum(map(matches, proxy.requests[start:])) >= times, 60)


class Objects:
    """Makes and inspects objects in one namespace. A stale copy of an object will do."""

    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace

    async def make(self, name, *references, kind=ConfigMap, finalizers=(), **members):
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "ownerReferences": references,
            "finalizers": finalizers,
        }
        return await self.client.create(kind.from_dict({"metadata": metadata, **members}))

    async def delete(self, obj, propagation="Background"):
        await self.client.delete(
            type(obj), obj.name, namespace=obj.namespace, propagation=propagation
        )

    async def edit(self, obj, **metadata):
        patch = {"metadata": metadata}
        return await self.client.patch(type(obj), obj.name, patch, namespace=obj.namespace)

    async def current(self, obj):
        with suppress(NotFound):
            found = await self.client.get(type(obj), obj.name, namespace=obj.namespace)
            return found if found.uid == obj.uid else None

    async def until(self, obj, condition):
        """`condition` gets the object, or None once it is gone."""

        async def holds():
            found = await self.current(obj)
            assert condition(found), found and found.to_dict()
            return True

        await eventually(holds, PATIENCE)

    async def go(self, *objects):
        for obj in objects:
            await self.until(obj, lambda found: found is None)

    async def terminate(self, obj):
        await self.until(obj, lambda found: found and found.metadata.deletion_timestamp)

    async def collector_passes(self):
        """Wait until garbage that was made after everything else has been collected, twice."""
        for _ in range(2):
            await self.go(await self.make(f"garbage-{uuid.uuid4().hex[:8]}", dead_reference()))

    async def are_untouched(self, *objects):
        assert [await self.current(obj) for obj in objects] == list(objects)

    async def finalizers(self, obj):
        return (await self.current(obj)).metadata.finalizers


async def _until_discovery(client, condition):
    async def holds():
        return condition(await client.discover())

    await eventually(holds, PATIENCE)


@asynccontextmanager
async def custom_kind(client, group=None, **options):
    """Gives the class of a new kind, Widget, and deletes its CRD afterwards."""
    group = group or fresh_group()
    crd = await install_crd(client, group, **options)
    try:
        yield Unstructured.of(f"{group}/v1", "Widget")
    finally:
        await client.delete(CustomResourceDefinition, crd.name)
        await Objects(client, "").go(crd)
        await _until_discovery(
            client, lambda found: all(each.resource_type.group != group for each in found.kinds)
        )


@asynccontextmanager
async def broken_api(client):
    """Gives the group version of an aggregated API with no service, which answers with 503."""
    group = fresh_group()
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    await client.create(APIService.from_dict({"metadata": {"name": f"v1.{group}"}, "spec": spec}))
    try:
        await _until_discovery(client, lambda found: f"{group}/v1" in found.failed)
        yield f"{group}/v1"
    finally:
        await client.delete(APIService, f"v1.{group}")
        await _until_discovery(client, lambda found: f"{group}/v1" not in found.failed)


@asynccontextmanager
async def unconvertible_object(here):
    """A custom object that cannot be listed, since its CRD's conversion webhook is dead."""
    client = here.client
    async with custom_kind(client) as kind:
        group = kind.resource_type.group
        await here.make("unconvertible", kind=kind)
        crd = await client.get(CustomResourceDefinition, f"widgets.{group}")
        (stored,) = crd.spec.versions
        nowhere = {"url": f"https://127.0.0.1:{free_port()}/convert"}
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": nowhere}
        spec = {
            "versions": [stored, stored.replace(name="v2", storage=False)],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        }
        await client.patch(CustomResourceDefinition, crd.name, {"spec": spec})
        try:
            await _until_discovery(
                client,
                lambda found: f"{group}/v2" in {k.resource_type.api_version for k in found.kinds},
            )
            yield
        finally:
            mended = {"conversion": {"strategy": "None", "webhook": None}}
            await client.patch(CustomResourceDefinition, crd.name, {"spec": mended})
